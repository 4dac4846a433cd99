"""Arguments, results, sizes, scopes and errors of an imported function."""

import dataclasses
import functools
import inspect
import pickle
import tracemalloc
import types
from typing import Any, NamedTuple

import numpy as np
import pytest

import opweave as ow

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
checks = pytest.importorskip("from_jax_checks")
jnp, lax = jax.numpy, jax.lax
X = np.float32([0.5, -1.25, 2.0])


class Pair(NamedTuple):
    first: Any
    second: Any


@functools.partial(jax.tree_util.register_dataclass, data_fields=["weights"], meta_fields=["power"])
@dataclasses.dataclass
class Model:
    weights: Any
    power: float

    def __call__(self, x):
        return (self.weights * x).sum() ** int(self.power)


@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, content, label):
        self.content, self.label = content, label

    def tree_flatten(self):
        return (self.content,), self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


def counted(function):
    def wrapper(*args, **kwargs):
        wrapper.traces += 1
        return function(*args, **kwargs)

    wrapper.traces = 0
    return wrapper


@pytest.mark.parametrize("x64", [False, True])
def test_arguments_get_the_types_that_jax_gives_them(x64):
    def f(wide, narrow, number, count, flag, scalar, *, z):
        return wide * 2, narrow * number, count + 1, ~flag, scalar * narrow, z * narrow, 1.5, None

    with jax.enable_x64(x64):
        checks.check(f, np.arange(3.0)[::-1], jnp.asarray(X, "float16"), 0.5, 7, True, np.int64(3), z=1j)


def test_x64_is_part_of_the_signature():
    f = ow.jit(ow.from_jax(lambda x: x + 1))
    with jax.enable_x64(True):
        assert f(np.ones(2)).dtype == "float64"
    assert f(np.ones(2)).dtype == "float32"
    with pytest.raises(OverflowError):
        f(2**40)


@pytest.mark.parametrize("wrapped", [False, True])
def test_trees_go_in_and_out_and_come_back_without_a_new_trace(wrapped):
    def step(state):
        key, other = jax.random.split(state["key"])
        box = Box(Pair(state["box"].content.first + jax.random.uniform(other), None), "label")
        return {"box": box, "key": key, "model": Model(state["model"].weights * state["model"](X), 2.0)}

    imported = ow.from_jax(traced := counted(step))
    ours = ow.jit((lambda state: imported(state)) if wrapped else imported)
    a = b = {
        "box": Box(Pair(jnp.asarray(X), None), "label"),
        "key": jax.random.key(3),
        "model": Model(X / 3, 2.0),
    }
    for _ in range(3):
        a, b = ours(a), step(b)
    checks.assert_same(a, b)
    assert traced.traces == 1


def test_a_weak_result_stays_weak():
    with jax.enable_x64(True):
        f = ow.jit(ow.from_jax(traced := counted(lambda u, t: (u * t, t + 1))))
        u, t = f(*f(X, 1.0))
        assert (u.dtype, t.dtype, (jnp.asarray(X) * t).dtype, traced.traces) == (
            "float32",
            "float64",
            "float32",
            1,
        )


def test_gradients_for_registered_classes():
    f = lambda trees: trees[0](trees[1].content)  # noqa: E731
    checks.check_transformed(checks.value_and_grad, f, (Model(X, 2.0), Box(X + 1, "label")))


def test_vmap_over_keys():
    keys = jax.random.split(jax.random.key(0), 3)
    checks.check_transformed(lambda library, f: library.vmap(f), lambda k: jax.random.fold_in(k, 1), keys)


def test_keys_can_be_taken_apart_between_imports():
    def draw(wrap, key):
        _, second = wrap(jax.random.split)(key)
        return wrap(jax.random.uniform)(second)

    key = jax.random.key(5)
    checks.assert_same(ow.jit(functools.partial(draw, ow.from_jax))(key), draw(jax.jit, key))


def test_static_arguments():
    def f(x, shape, *, times, how="sum"):
        return getattr(jnp, how)(jnp.tile(x, shape), 0) * times

    g = ow.jit(ow.from_jax(f), static_argnums=1, static_argnames="times")
    assert g(X, (2, 1), times=2).tolist() == (4 * X).tolist()
    assert g(X, shape=(3, 1), times=1, how="max").tolist() == X.tolist()
    with pytest.raises(TypeError, match="unhashable"):
        g(X, [2, 1], times=2)


def test_a_number_that_python_needs_is_compiled_in():
    f = ow.from_jax(lambda x, n, scale: x[:n] * scale)
    assert [f(X, n, 2.0).tolist() for n in (1, 2, 1)] == [[1], [1, -2.5], [1]]
    assert ow.grad(lambda x: f(x, 2, 3.0).sum())(X).tolist() == [3, 3, 0]


def test_an_array_of_jax_is_read_in_place():
    x, f = jnp.ones(1 << 20), ow.jit(ow.from_jax(jnp.max))
    f(x)
    tracemalloc.start()
    assert f(x) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 16


def test_closed_over_arrays_and_variables():
    table, key = jnp.arange(300_000.0).reshape(-1, 3), jax.random.key(1)
    f = lambda x: (table @ x)[-1] + jax.random.uniform(key)  # noqa: E731
    variable, g = ow.Variable(X), ow.jit(ow.from_jax(f))
    checks.assert_same(g(variable), f(X))
    variable.assign(2 * X)
    checks.assert_same(g(variable), f(2 * X))


def test_sizes_that_vary_under_jit():
    f = lambda x: (jnp.arange(len(x)) * x).sum() / x.shape[0] ** 0.5  # noqa: E731
    ours = ow.jit(ow.grad(lambda x: ow.from_jax(f)(x[1:])))
    for n in (4, 6, 9, 6):
        expected = np.r_[0, np.arange(n - 1) / (n - 1) ** 0.5].astype("float32")
        checks.assert_same(ours(np.ones(n, "float32")), expected)


@pytest.mark.parametrize("polymorphic", [True, False])
def test_named_sizes(polymorphic, tmp_path):
    def f(x, scale):
        return jax.nn.softplus(x).sum(1) * scale * (1 if polymorphic else sum(range(len(x))))

    x = ow.input("x", ("batch", 3))
    y = ow.from_jax(f)(x, 2.0)
    assert y.ndim == 1
    assert not polymorphic or y.shape == x.shape[:1]
    function = ow.compile([x], [y, ow.gradients(y, x)])
    for n in (2, 5, 4):
        rows = np.linspace(-1, 1, 3 * n, dtype="float32").reshape(n, 3)
        checks.assert_same(function(rows), [f(rows, 2.0), jax.grad(lambda v: f(v, 2.0).sum())(rows)])
    with pytest.raises(TypeError, match="once its sizes are known"):
        ow.save(function, tmp_path / "model.ow")


def test_scopes_and_lines():
    def f(x):
        with jax.named_scope("outer"):
            first = jnp.sin(x)  # first
            with jax.named_scope("inner"):
                return lax.scan(lambda c, _: (jnp.sin(c), None), first, length=2)[0]  # second

    lines, start = inspect.getsourcelines(f)
    first, second = (start + n for n, line in enumerate(lines) if "#" in line)
    jnp.sin(X)  # JAX keeps the trace of `sin`, with this line
    graph = ow.within(ow.walk([ow.from_jax(f)(ow.input("x", (3,)))]))
    found = {(t.info.scope, *t.info.source) for t in graph if t.op is ow.sin}
    assert found == {(("outer",), __file__, first), (("outer", "inner"), __file__, second)}


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "int4"])
def test_a_dtype_that_is_not_supported_is_named(dtype):
    def f(x):
        return lax.map(lambda v: v.astype(dtype), x)

    line = inspect.getsourcelines(f)[1] + 1
    with pytest.raises(
        ow.jax.UnsupportedError, match=f"{dtype} is not supported, at test_from_jax.py:{line}$"
    ):
        ow.from_jax(f)(X)
    with pytest.raises(ow.jax.UnsupportedError, match=f"an argument, the dtype {dtype}"):
        ow.from_jax(jnp.negative)(jnp.ones(2, dtype))


def test_a_plugin_can_convert_a_primitive_that_is_not_supported():
    opaque = jax.extend.core.Primitive("opaque_for_a_test")
    opaque.def_abstract_eval(lambda x, *, by: x)
    f = ow.from_jax(lambda x: opaque.bind(x, by=3))
    with pytest.raises(ow.jax.UnsupportedError, match=r"opaque_for_a_test: .*, at test_from_jax.py"):
        f(X)
    assert ow.from_jax(lambda x: (opaque.bind(x, by=3), x)[1])(X).tolist() == X.tolist()
    ow.jax.primitive("opaque_for_a_test")(lambda equation, x: x * equation.params["by"])
    assert ow.grad(lambda x: f(x).sum())(X).tolist() == [3, 3, 3]


def test_a_result_that_hides_an_array_is_refused():
    with pytest.raises(TypeError, match="an array or one of JAX's trees"):
        ow.from_jax(lambda x: types.SimpleNamespace(x=x))(X)


def test_each_call_reads_its_own_arrays():
    f, a, b = ow.jit(ow.from_jax(jnp.subtract)), jnp.asarray(X), jnp.ones(3)
    for pair in [(a, b), (a, b), (b, a), (a, a + 1)]:
        checks.assert_same(f(*pair), jnp.subtract(*pair))


def test_state_from_outside_is_refused():
    counter = jax.new_ref(jnp.zeros(3))
    with pytest.raises(ow.jax.UnsupportedError, match="Ref"):
        ow.from_jax(lambda x: counter[...] + x)(X)
    with pytest.raises(ow.jax.UnsupportedError, match="Ref"):
        ow.from_jax(lambda ref: ref[...])(counter)
    weights = ow.Variable(X)
    with pytest.raises(TypeError, match="uses a tensor that is not among its arguments"):
        ow.from_jax(lambda x: x * weights)(X)


def test_other_jax_code_can_call_an_import_and_index_its_results():
    inner = ow.jit(ow.from_jax(lambda x, n: jnp.sin(x[:n]).sum()), static_argnums=1, donate_argnums=0)
    wanted = np.cos(X) * [2, 2, 0]

    def outer(x):
        return 2 * inner(x, 2)

    for gradient in [jax.grad(outer), ow.grad(ow.from_jax(outer)), ow.jit(ow.from_jax(jax.grad(outer)))]:
        np.testing.assert_allclose(gradient(X), wanted, rtol=1e-6)
    y = ow.from_jax(lambda x: x + 1)(X)
    assert lax.fori_loop(0, 3, lambda i, total: total + y[i], 0.0) == X.sum() + 3


def test_errors_of_tracing_name_the_function_and_its_argument():
    def model(params):
        return 1 if params["gain"][0] > 0 else -1

    with pytest.raises(TypeError, match=r"(?s)model at .*test_from_jax.py.*argument params\.gain"):
        ow.from_jax(model)({"gain": X})


@pytest.mark.parametrize("argument", [np.arange(3, dtype="float32"), 2.0], ids=["array", "weak"])
def test_results_serve_code_that_expects_jax_arrays(argument):
    fast, original = ow.jit(ow.from_jax(lambda x: x * 2)), jax.jit(lambda x: x * 2)
    y, wanted = fast(argument).block_until_ready(), original(argument)
    np.testing.assert_array_equal(y.at[...].add(1), wanted.at[...].add(1))
    assert y.devices() == wanted.devices()
    assert jax.typeof(fast(y)) == jax.typeof(original(y)) == jax.typeof(original(wanted))
    total = y
    total += 1
    total **= 2
    np.testing.assert_array_equal([y, total], [wanted, (wanted + 1) ** 2])
    assert b"opweave" not in pickle.dumps(y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(y)), wanted)
    np.testing.assert_array_equal(ow.jit(lambda x: x + 1)(y), wanted + 1)
    assert f"{y.sum():.1f}" == f"{wanted.sum():.1f}"


def test_only_the_numbers_whose_values_are_needed_are_compiled_in():
    traces = []
    fast = ow.from_jax(lambda x, step, n: traces.append(None) or x[:n] * step)
    fast(X, 0, 2)
    traces.clear()
    for step in range(1, 4):
        np.testing.assert_array_equal(fast(X, step, 2), X[:2] * step)
    assert not traces
    np.testing.assert_array_equal(fast(X, 5, 1), X[:1] * 5)
    assert len(traces) == 1


def test_a_scalar_result_can_be_rounded():
    assert round(ow.from_jax(jnp.sum)(X)) == 1
