"""A compiled, loaded or ONNX function that is called on tensors becomes part of their graph."""

import dataclasses

import numpy as np
import pytest

import opweave as ow

W = np.array([[0.5, -1.0], [0.25, 2.0]])
A, B = np.arange(6.0).reshape(3, 2) / 6, np.array([[1.0, -2.0]])


def symbolic(name, shape, **options):
    return ow.input(name, shape, "float64", **options)


def layer(x, w, xp=ow):
    return xp.tanh(x @ w) / x.shape[0]


def slope(x):
    """The gradient of the sum of `layer` for `x @ w`."""
    return (1 - np.tanh(x @ W) ** 2) / len(x)


@pytest.fixture(params=["compiled", "loaded", "onnx"])
def f(request, tmp_path):
    x = symbolic("x", ("batch", 2))
    function = ow.compile([x], layer(x, ow.Variable(W, "w")))
    if request.param == "onnx":
        pytest.importorskip("onnx")
        ow.onnx.export(function, tmp_path / "f.onnx")
        return ow.load(tmp_path / "f.onnx")
    ow.save(function, tmp_path / "f")
    return ow.load(tmp_path / "f") if request.param == "loaded" else function


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_gradients_for_arguments_and_variables(f):
    (w,) = f.variables
    dx, dw = ow.grad(lambda x, _: f(x).sum() + f(x=x[:1]).sum(), (0, 1))(A, w)
    close(dx, slope(A) @ W.T + [[1], [0], [0]] * (slope(A[:1]) @ W.T))
    close(dw, A.T @ slope(A) + A[:1].T @ slope(A[:1]))


def test_under_jit_vmap_and_loops(f):
    close(ow.jit(f)(A), layer(A, W, np))
    close(ow.vmap(lambda row: f(row[None]))(ow.constant(A)).numpy()[:, 0], 3 * layer(A, W, np))
    close(ow.jit(lambda x: ow.fori_loop(0, 2, lambda _, c: f(c), x))(A), layer(layer(A, W, np), W, np))


def test_twice_with_other_sizes_and_saved_again(f, tmp_path):
    a, b = symbolic("a", ("rows", 2)), symbolic("b", ("batch", None))
    with ow.scope("first"):
        first = f(a)
    assert (first.shape[1], f(ow.constant(A)).shape, first.info.scope[0]) == (2, (3, 2), "first")
    both = ow.compile([a, b], [first, f(b), ow.gradients(f(b), b)])
    ow.save(both, tmp_path / "both")
    for function in (both, ow.load(tmp_path / "both")):
        assert len(function.variables) == 1
        expected = layer(A, W, np), layer(B, W, np), slope(B) @ W.T
        for found, wanted in zip(function(A, B), expected, strict=True):
            close(found, wanted)
        with pytest.raises(ow.ShapeError):
            function(A, A.T)


def test_a_tensor_that_needs_no_feed_keeps_its_gradient(f):
    x, (w,) = ow.constant(A), f.variables
    close(ow.gradients(f(x), x).numpy(), slope(A) @ W.T)
    close(ow.gradients(f(w), w).numpy(), slope(W) @ W.T + W.T @ slope(W))
    close(ow.gradients(f([x[0], x[1]]), x).numpy()[:2], slope(A[:2]) @ W.T)
    assert type(f(A)) is type(ow.evaluate(f.outputs[0], {f.inputs[0]: x})) is np.ndarray


def test_a_call_on_arrays_that_hides_a_variable_warns(f):
    with pytest.warns(UserWarning, match="called on arrays, so the derivative for .*w is zero"):
        ow.grad(lambda _: ow.sum(ow.constant(f(A))))(f.variables)
    close(ow.grad(lambda _: ow.sum(f.inline(A)))(f.variables)[0], A.T @ slope(A))


def test_defaults_dtypes_and_nested_results():
    x, scale = symbolic("x", (None,)), symbolic("scale", (), default=2.0)
    count, pair = ow.input("count", (), "int8"), dataclasses.make_dataclass("Pair", ["y", "note"])
    f = ow.compile([x, count], {"pair": pair(x * scale, "kept"), "head": x[:count]})
    found = ow.jit(lambda x, n: (f(x, n), f(x, 1, scale=x[1])))(np.float32([1, 3]), np.int64(2))
    assert [leaf.tolist() for leaf in ow.tree_leaves(found)] == [[2, 6], [1, 3], [3, 9], [1]]
    assert (found[0]["pair"].note, found[0]["head"].dtype) == ("kept", "float64")
    assert f(ow.ones(3), 2)["head"].shape == (2,)
    assert ow.jit(lambda t: f([t, t], 1)["head"])(0.1) == 0.1
    with pytest.raises(OverflowError):
        ow.jit(f)(np.ones(2), np.int64(257))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ((A, A.T[0]), None),
        ((A, A[0]), r"'b' takes shape \(n,\) with n = 3, but the feed has shape \(2,\), at test_calls"),
        ((A.T, A[0]), r"'a' takes shape \(n, 2\)"),
        ((A[0], A[0]), r"'a' takes shape \(n, 2\), but"),
        ((A * 1j, A.T[0]), "complex128 values cannot stand for float64"),
        ((A,), "input 'b' is not fed"),
    ],
)
def test_feeds_are_checked(feeds, message):
    a, b = symbolic("a", ("n", 2)), symbolic("b", ("n",))
    f = ow.compile([a, b], a * b[:, None])
    if message is None:
        free = [symbolic(name, None) for name in "pq"]
        outer = ow.compile(free, f(*free))
        close(outer(*feeds), A * A[:, :1])
        for wrong in ((A, B[0, :1]), (A[0], A.T[0])):
            with pytest.raises(ow.ShapeError):
                outer(*wrong)
    else:
        with pytest.raises(ow.FeedError, match=message):
            f(*map(ow.constant, feeds))


def in_regions(x, y):
    x, y = ow.identity(x), ow.identity(y)  # so that the gradient below is a partial one, even for f(a, a)
    last, ys = ow.scan(lambda c, row: (ow.sin(c) * row + ow.sum(y), c), x[0], x, checkpoints=2)
    chosen = ow.cond(last[0] > 0, lambda: ys * y, lambda: x / x.shape[0])
    return ow.sum(ow.vmap(lambda row: row * last)(chosen) * ow.gradients(ow.sum(last), x))


def with_own_rules(x, y):
    @ow.custom_gradient
    def square(a):
        twice = 2 * a
        return a * a, lambda dy: dy * twice * a.shape[0], lambda da: da * twice

    with ow.override_gradient(ow.sin, lambda dy, _y, _x: dy * y):
        return ow.sum(square(x * y) + ow.sin(x))


@pytest.mark.parametrize(
    "function",
    [
        with_own_rules,
        pytest.param(in_regions, marks=pytest.mark.slow),
        lambda x, y: ow.sum(x[x > 0.2]) * ow.sum(ow.composite(lambda a: a[int(a.shape[0]) - 1] ** 2)(y)),
        lambda x, y: ow.fori_loop(0, x.shape[0], lambda i, c: c * ow.sum(x[i] * y), ow.sum(y)),
    ],
)
def test_it_differentiates_like_the_python_function(function):
    x, y = symbolic("x", ("n", 2)), symbolic("y", ("n", None))
    inner = ow.compile([x, y], function(x, y))
    nested = ow.compile([x, y], inner(y, x))  # its own inputs, the other way round

    def derivatives(f):
        def run(a):
            return ow.value_and_grad(lambda a: f(a, a) + f(a[1:], 2 * a[1:]))(a), ow.jvp(f, (a, a), (a, -a))

        return ow.tree_leaves(ow.jit(run)(A + 0.1))

    for found, expected in zip(derivatives(lambda a, b: nested(b, a)), derivatives(function), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("waits", [False, True])
def test_each_call_step_and_example_draws_anew(waits):
    def noise(x):
        return x * ow.random.uniform(size=int(x.shape[0]) if waits else x.shape, dtype="float64")

    x = symbolic("x", (None,))
    f = ow.compile([x], ow.composite(noise)(x))

    @ow.jit
    def draws(x):
        steps = ow.scan(lambda c, _: (c, f(c)), x, length=2)[1]
        return [f(x), f(x), *steps, *ow.vmap(f)(ow.stack([x, x]))], ow.value_and_grad(lambda x: f(x)[0])(x)

    (first, (value, gradient)), (second, _) = draws(np.ones(1)), draws(np.ones(1))
    assert len({float(y[0]) for y in first + second}) == 12
    assert value == gradient[0]


def test_a_composite_that_runs_again_takes_only_a_function_that_draws_nothing():
    x = symbolic("x", (None,))
    square, noisy = ow.compile([x], x * x), ow.compile([x], x * ow.random.normal())
    late = ow.composite(lambda a: square(a[: int(a.shape[0])]))
    assert ow.evaluate(ow.gradients(late(x), x), {x: [3]}) == 6
    ruled = ow.composite(lambda a: noisy(a))
    ruled.no_gradient()
    with pytest.raises(ValueError, match="function that draws cannot be called inside"):
        ruled(x)


@pytest.fixture
def counter():
    total, x = ow.Variable(1.0, "total", "float64"), symbolic("x", ())
    return total, ow.compile([x], total * x, {total: total + x}, name="count")


def test_calls_in_a_trace_see_each_others_updates(counter):
    total, count = counter
    read, reset = ow.compile([], total), ow.compile([], [], {total: 2 * total})

    @ow.jit
    def twice(x):
        count(x)
        reset.inline()
        return count(x), read.inline(), total

    assert (twice(2.0), total.numpy()) == ((12, 8, 1), 8)
    assert (twice(1.0), total.numpy()) == ((18, 19, 8), 19)
    with pytest.raises(ValueError, match="its body updates total"):
        ow.fori_loop(0, 2, lambda _, c: (count(c), c)[1], ow.constant(1.0))
    with pytest.raises(ow.GradientError, match="take the derivative first"):
        ow.jit(lambda x: (count(x), ow.grad(lambda v: v * x)(total)))(1.0)


def test_updates_come_with_the_results_in_a_graph(counter, tmp_path):
    (total, count), x = counter, symbolic("x", ())
    ow.save(outer := ow.compile([x], count(2 * x) + 1), tmp_path / "f")
    assert (outer(1), outer(1), total.numpy()) == (3, 7, 5)
    loaded = ow.load(tmp_path / "f")
    assert (loaded(1), loaded(1)) == (3, 7)
    with pytest.raises(ValueError, match="count has read total from before an earlier update"):
        ow.compile([x], count(x) + count(x))
    with pytest.raises(ValueError, match="no result that could bring its updates"):
        ow.compile([x], [], {total: x})(x)


def test_moving_averages_take_each_call_in_turn():
    mean, x = ow.Variable(0.0, dtype="float64"), symbolic("x", ())
    f = ow.compile([x], ow.with_update(-x, mean, lambda old: (old + x) / 2))
    assert (ow.compile([x], f(x) + f(2 * x))(4), mean.numpy()) == (-12, 5)


def test_a_step_on_tensors_that_need_no_feed_runs_at_once(counter):
    total, count = counter
    y = count(x := ow.constant(3.0))
    assert (total.numpy(), float(y), float(y), total.numpy()) == (4, 3, 3, 4)
    for source in (x, total):
        with pytest.raises(ow.GradientError, match="count updates variables, so it ran at once"):
            ow.gradients(y, source)


def test_an_unused_call_prints(capsys):
    x = symbolic("x", ())
    f = ow.compile([x], ow.print(x, "x"))
    ow.jit(lambda x: [f(x), f(2 * x)][:0])(1.0)
    assert capsys.readouterr().out == "x: 1.0\nx: 2.0\n"
