"""A bridged function that comes back into opweave is its own ops again."""

import math

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
X = np.linspace(-1, 1, 6, dtype="float32").reshape(2, 3)


@ow.elementwise
def wave(x):
    return math.sin(x)


@wave.gradient
def _(dy, y, x):
    return 2 * dy * ow.cos(x)  # not the derivative, so that a test can tell that this rule was used


@pytest.fixture
def compiled():
    functions = []
    stop = ow.on_compile(functions.append)
    yield functions
    stop()


def ops_of(functions):
    return {t.op for f in functions for t in ow.within(ow.walk(f.outputs))}


def is_native(functions):
    return wave in ops_of(functions) and all(op.kind != "host" for op in ops_of(functions))


@pytest.mark.parametrize("dynamic", [False, True])
def test_to_torch_under_the_backend(compiled, dynamic):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    bridged = ow.to_torch(wave)
    function = torch.compile(
        lambda x: torch.vmap(bridged)(bridged(x) * 3).sum(),
        backend="opweave",
        dynamic=dynamic,
        fullgraph=True,
        options={"fallback": False},
    )
    for rows in (X, np.tile(X, (2, 1))):
        y = function(x := torch.tensor(rows, requires_grad=True))
        np.testing.assert_allclose(y.item(), np.sin(3 * np.sin(rows)).sum(), atol=1e-5)
        wanted = 2 * np.cos(3 * np.sin(rows)) * 3 * 2 * np.cos(rows)
        np.testing.assert_allclose(torch.autograd.grad(y, x)[0], wanted, 1e-4)
    assert is_native(compiled)
    assert not any("wave" in function.name for function in compiled)


def test_to_torch_in_from_torch(recwarn):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        bridged = staticmethod(ow.to_torch(wave))

        def forward(self, x):
            return self.bridged(x).sum()

    imported = ow.from_torch(Model(), (torch.tensor(X),))
    assert is_native([ow.compile([x := ow.input("x", X.shape)], imported(x))])
    np.testing.assert_allclose(ow.grad(imported)(X), 2 * np.cos(X), 1e-5)
    assert not [warning for warning in recwarn if "plugin publishes" in str(warning.message)]


def test_to_jax_under_from_jax(compiled):
    jax = pytest.importorskip("jax")
    bridged = ow.to_jax(wave)

    def loss(x):
        with jax.named_scope("outer"):
            return jax.vmap(bridged)(x * 3).sum()

    wanted = 6 * np.cos(3 * X)
    value, gradient = ow.jit(ow.from_jax(jax.value_and_grad(loss)))(X)
    np.testing.assert_allclose(value, np.sin(3 * X).sum(), atol=1e-5)
    np.testing.assert_allclose(gradient, wanted, 1e-4)
    assert is_native(compiled)
    assert [function.name for function in compiled] == ["loss"]
    assert {t.info.scope for t in ow.within(ow.walk(compiled[0].outputs)) if t.op is wave} == {("outer",)}
    np.testing.assert_allclose(ow.grad(ow.from_jax(loss))(X), wanted, 1e-4)
    np.testing.assert_allclose(ow.jit(ow.from_jax(bridged))(X), np.sin(X), 1e-5)


@pytest.mark.parametrize("jit", [False, True])
def test_from_jax_under_to_jax(jit):
    jax = pytest.importorskip("jax")

    @jax.custom_jvp
    def clipped(x):
        return jax.numpy.tanh(x)

    clipped.defjvp(lambda xs, ts: (clipped(*xs), 0.5 * ts[0]))

    def loss(params, x):
        y = jax.lax.scan(lambda h, row: (clipped(h * params["w"] + row), None), x[0], x)[0]
        return jax.nn.softplus(y).sum() * jax.numpy.arange(3.0).sum()

    twin, wrap = ow.to_jax(ow.from_jax(loss)), jax.jit if jit else lambda f: f
    arguments = {"w": jax.numpy.asarray(X[1])}, jax.numpy.asarray(X)
    for transform in (
        jax.value_and_grad,
        lambda f: lambda p, x: jax.vmap(f, (None, 0))(p, x[None] + x[:, None]),
    ):
        found, wanted = wrap(transform(twin))(*arguments), jax.jit(transform(loss))(*arguments)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, strict=True), found, wanted)


def test_keys_pass_both_ways():
    jax = pytest.importorskip("jax")

    def noisy(key, x):
        first, second = jax.random.split(key)
        return x * jax.random.uniform(first, x.shape), second

    twin, key = ow.to_jax(ow.from_jax(noisy)), jax.random.key(1)
    for found, following in (twin(key, X), jax.jit(twin)(key, X)):
        np.testing.assert_allclose(found, noisy(key, X)[0], 1e-6)
        assert following == noisy(key, X)[1]
