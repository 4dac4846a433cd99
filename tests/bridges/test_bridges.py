import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
X, W = np.random.default_rng(0).normal(size=(2, 3, 3))


def ours(x, w, *, scale):
    y = scale * ow.nn.softsign(x @ w)
    return y, ow.argmax(y, 0)


def theirs(x, w, *, scale):
    y = scale * (x @ w) / (1 + abs(x @ w))
    return y, y.argmax(0)


def cubed(function):
    return lambda x, w: (function(x, w, scale=2.0)[0] ** 3).sum()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


def test_torch_to_second_order_in_both_modes(torch):
    function, args = ow.to_torch(ours), [torch.tensor(a, requires_grad=True) for a in (X, W.T)]
    torch.testing.assert_close(function(*args, scale=3), theirs(*args, scale=3))
    assert torch.autograd.gradcheck(cubed(function), args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(cubed(function), args, check_fwd_over_rev=True)
    torch.testing.assert_close(
        torch.func.hessian(cubed(function))(*args), torch.func.hessian(cubed(theirs))(*args)
    )


def test_torch_complex_gradients(torch):
    z = torch.tensor(X + 1j * W, requires_grad=True)
    assert torch.autograd.gradgradcheck(ow.to_torch(lambda z: ow.exp(z) * abs(z)), [z])
    assert torch.autograd.gradcheck(ow.to_torch(lambda z: ow.exp(z) * abs(z)), [z])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_under_torch_compile_to_second_order(torch, backend):
    def penalty(function):
        return lambda x, w: (torch.func.grad(cubed(function))(x, w) ** 2).sum()

    compiled = torch.compile(penalty(ow.to_torch(ours)), fullgraph=True, backend=backend)
    for rows in (3, 2):
        args = [torch.tensor(a, requires_grad=True) for a in (X[:rows], W)]
        torch.testing.assert_close(
            torch.autograd.grad(compiled(*args), args), torch.autograd.grad(penalty(theirs)(*args), args)
        )


def test_torch_tensors_are_not_copied(torch, monkeypatch):
    seen, call = [], ow.Function.__call__

    def watched(function, *feeds):
        seen.extend([*feeds, *call(function, *feeds)])
        return seen[len(feeds) :]

    monkeypatch.setattr(ow.Function, "__call__", watched)
    y = ow.to_torch(ow.nn.softsign)(x := torch.ones(1000))
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]


def test_what_a_bridge_refuses(torch):
    x = torch.ones(3)
    with pytest.raises(ValueError, match="pass the noise as an argument"):
        ow.to_torch(ow.nn.dropout)(x)
    with pytest.raises(ow.ShapeError, match="shapes follow from those of the arguments"):
        ow.to_torch(lambda x: x[x > 0])(x)
    with pytest.raises(TypeError, match="no float8"):
        ow.to_torch(ow.nn.softsign)(x.to(torch.float8_e5m2))


@pytest.mark.parametrize("jit", [False, True])
def test_jax_transforms(jax, jit):
    transforms = [
        lambda f: lambda x, w: f(x, w, scale=3),
        lambda f: jax.grad(cubed(f), (0, 1)),
        lambda f: jax.hessian(cubed(f), 1),
        lambda f: jax.grad(lambda x, w: (jax.grad(cubed(f))(x, w) ** 2).sum(), 1),
        lambda f: jax.vmap(cubed(f), (1, None)),
        lambda f: lambda x, w: jax.jvp(cubed(f), (x, w), (w, x)),
    ]
    args, function = tuple(map(jax.numpy.asarray, (X, W))), ow.to_jax(ours)
    for transform in transforms:
        found, wanted = ((jax.jit if jit else lambda f: f)(transform(f))(*args) for f in (function, theirs))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-9, strict=True), found, wanted)


def test_jax_without_64_bits():
    jax = pytest.importorskip("jax")
    y, top = jax.jit(lambda x: ow.to_jax(ours)(x, W, scale=1))(X)
    assert (y.dtype, top.dtype) == ("float32", "int32")
    np.testing.assert_allclose(y, theirs(X, W, scale=1)[0], 1e-4)


class Settings:
    def __init__(self):
        self.gain, self.offsets = 2.0, np.zeros(2, "float32")

    def apply(self, x):
        return self.gain * x + self.offsets


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_an_object_that_has_changed_is_traced_again(peer, request):
    module, bridge = request.getfixturevalue(peer), getattr(ow, f"to_{peer}")
    x, settings, traces = getattr(module, "numpy", module).ones(2), Settings(), []
    passed, bound = bridge(lambda x, s: traces.append(1) or s.apply(x)), bridge(settings.apply)

    def results():
        return [passed(x, settings).tolist(), bound(x).tolist()]

    assert results() == results() == [[2, 2]] * 2
    assert len(traces) == 1
    settings.gain = 3.0
    assert results() == [[3, 3]] * 2
    settings.offsets[1] = 1
    assert results() == [[3, 4]] * 2


def test_a_backward_pass_belongs_to_its_forward_pass(torch):
    x, settings = torch.ones(2, requires_grad=True), Settings()
    y = ow.to_torch(lambda x, s: s.apply(x))(x, settings)
    settings.gain = 3.0
    y.sum().backward()
    assert x.grad.tolist() == [2, 2]


def looped(x, w):
    h, _ = ow.scan(lambda h, row: (ow.tanh(h @ w + row), None), x[0], x)
    h = ow.while_loop(lambda h: (h * h).sum() < 9, lambda h: h * 2, h)
    return ow.vmap(lambda item: ow.cond(item > 0, ow.sin, ow.checkpoint(ow.cos), item))(h).sum()


def test_torch_with_loops_and_branches(torch):
    function, args = ow.to_torch(looped), [torch.tensor(a, requires_grad=True) for a in (X, W)]
    assert torch.autograd.gradcheck(function, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, args, check_fwd_over_rev=True)


def test_jax_with_loops_and_branches(jax):
    function = ow.to_jax(looped)
    np.testing.assert_allclose(jax.jit(jax.grad(function, 1))(X, W), ow.grad(looped, 1)(X, W))
    np.testing.assert_allclose(jax.hessian(function)(X, W), ow.hessian(looped)(X, W), atol=1e-12)
