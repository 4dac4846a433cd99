"""vmap, forward mode and Jacobians. `ow.check` compares every op's batching and tangent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opweave as ow


def test_axes_trees_and_keywords(rng):
    a, b, c = rng.normal(size=(3, 5)), rng.normal(size=3), rng.normal(size=5)

    def f(pair, label, *, scale):
        assert label == "shared"
        return {"y": pair["a"] * pair["b"] * scale, "same": ow.sum(pair["b"]), "spread": 1.5}

    found = ow.vmap(f, ({"b": None, "a": -1}, None), {"y": 1, "same": None, "spread": 0})
    found = found({"a": a, "b": b}, "shared", scale=c)
    assert_allclose(found["y"], a * b[:, None] * c)
    assert_allclose(found["same"], b.sum())
    assert found["spread"].tolist() == [1.5] * 5


def test_nested_empty_and_symbolic():
    x, y = ow.input("x", ("n", 2)), ow.input("y", (None, 2))
    table = ow.vmap(lambda p: ow.vmap(lambda q: p @ q)(y))(x)
    f = ow.compile([x, y], [table, ow.gradients(table, y)])
    for n, m in [(3, 4), (0, 2), (1, 0)]:
        a, b = np.arange(2.0 * n).reshape(n, 2), np.arange(2.0 * m).reshape(m, 2)
        found, slope = f(a, b)
        assert_array_equal(found, a @ b.T)
        assert_array_equal(slope, np.broadcast_to(a.sum(0), b.shape))


def test_a_shared_weights_gradient_is_one_contraction_even_under_a_mask(rng):
    w, x = ow.Variable(rng.normal(size=(200, 200))), ow.input("x", (500, 200), "float64")
    each = ow.vmap(lambda x: ow.sum(ow.tanh(x @ w)))(x)
    f = ow.compile([x], ow.gradients(ow.sum(ow.where(x[:, 0] > 0, each, 0)), w))
    data = rng.normal(size=x.shape) / 20
    taken = data[data[:, 0] > 0]
    data[data[:, 0] <= 0, 1] = np.nan
    assert_allclose(f(data), taken.T @ (1 - np.tanh(taken @ w.numpy()) ** 2), atol=1e-12)
    assert f.timings().arena_bytes < 20 * data.nbytes


def test_each_example_draws_its_own_numbers_and_all_rows_of_a_jacobian_the_same():
    assert len(set(ow.evaluate(ow.vmap(lambda: ow.random.normal(), axis_size=40)()).tolist())) == 40

    def f(x):
        y = ow.scan(lambda c, _: (c * ow.random.normal(dtype="float64"), None), x, length=3)[0]
        return y, y

    for jacobian in (ow.jacfwd, ow.jacrev):
        found, y = jacobian(f, has_aux=True)(np.ones(3))
        assert_allclose(found, np.diag(y), rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.vmap(ow.add)(np.ones(2), np.ones(3)), r"one size, not 2 for args\[0\], 3 for args\[1\]"),
        (lambda: ow.vmap(ow.add)(np.ones(2), 1.0), r"cannot map args\[1\] along axis 0"),
        (lambda: ow.vmap(ow.add, (0,))(np.ones(2), 1.0), "in the place of a tuple of 2"),
        (lambda: ow.vmap(ow.sin, None)(np.ones(2)), "needs an argument to map"),
        (lambda: ow.vmap(ow.sin, 0, None)(np.ones(2)), "differs between examples"),
        (lambda: ow.vmap(ow.sin, 0, 2)(np.ones(2)), "in out_axes, axis 2 is out of range"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=f"{message}.*at test_vmap.py"):
        call()


@pytest.mark.parametrize("jacobian", [ow.jacfwd, ow.jacrev, ow.jacobian])
@pytest.mark.parametrize(("rows", "columns"), [(5000, 3), (2, 70)])
def test_a_jacobian_has_no_limit_on_rows(rng, jacobian, rows, columns):
    a, x = rng.normal(size=(rows, columns)), rng.normal(size=columns) / 9
    found = ow.jit(jacobian(lambda x: {"y": ow.tanh(a @ x)}))(x)["y"]
    assert_allclose(found, (1 - np.tanh(a @ x) ** 2)[:, None] * a, rtol=1e-9)


def test_a_hessian_through_a_loop_and_of_a_symbolic_size():
    x = ow.input("x", ("n",), "float64")
    found = ow.hessian(lambda x: ow.scan(lambda c, x: (c * x, None), 1.0, x)[0])(x)
    assert ow.evaluate(found, {x: [2, 3, 5]}).tolist() == [[0, 5, 3], [5, 0, 2], [3, 2, 0]]


def test_vjp_on_arrays_and_in_a_graph():
    x = np.array([1.0, 2])
    y, pullback, aux = ow.vjp(lambda x, a: ({"y": a * x * x}, x + 1), x, 3.0, has_aux=True)
    assert (y["y"].tolist(), aux.tolist()) == ([3, 12], [2, 3])
    dx, da = pullback({"y": np.array([1.0, 10])})
    assert (dx.tolist(), da) == ([6, 120], 41)
    assert ow.vmap(lambda u: pullback({"y": u})[0])(np.eye(2)).tolist() == [[6, 0], [0, 12]]
    with pytest.raises(ValueError, match=r"has shape \(3,\)"):
        pullback({"y": np.ones(3)})


def test_forward_mode_keeps_no_stack():
    x = ow.input("x", (5000,))
    _, tangent = ow.jvp(lambda x: ow.fori_loop(0, 1000, lambda _, c: ow.sin(c), x), (x,), (x,))
    f = ow.compile([x], tangent)
    assert f(np.zeros(5000)).max() == 0
    assert f.timings().arena_bytes < 20 * 4 * 5000


def opaque_double():
    @ow.op
    def double(x):
        return x.spec

    double.host(lambda x: 2 * x)
    return double


def test_an_op_whose_gradient_has_no_gradient_needs_a_tangent_rule():
    double, other = opaque_double(), opaque_double()
    double.gradient(lambda dy, _y, _x: other(dy))
    x = np.ones(2)

    def f(x):
        return ow.tile(double(x), 2)

    with pytest.raises(ow.GradientError, match=r"@double\.tangent"):
        ow.jacfwd(f)(x)
    wanted = np.tile(2 * np.eye(2), (2, 1))
    assert_array_equal(ow.jacobian(f)(x), wanted)
    double.tangent(lambda tangents, _y, _x: other(tangents[0]))
    assert_array_equal(ow.jacfwd(f)(x), wanted)


@pytest.mark.parametrize("own_rule", [False, True])
def test_forward_mode_follows_a_custom_gradient_and_never_enters_its_body(own_rule):
    @ow.custom_gradient
    def f(x):
        return opaque_double()(x), lambda dy: 3 * dy, *[lambda dx: 5 * dx] * own_rule

    assert ow.jvp(f, (np.float32(1),), (np.float32(1),)) == (2, 5 if own_rule else 3)


def test_a_batch_rule_replaces_the_loop():
    double, shapes = opaque_double(), []
    double.host(lambda x: shapes.append(x.shape) or 2 * x)
    ow.vmap(double)(np.ones((2, 3)))
    double.batch(lambda x: double(x))
    assert ow.vmap(ow.vmap(double))(np.ones((4, 2, 3))).min() == 2
    assert shapes == [(3,), (3,), (4, 2, 3)]
    double.batch(lambda x: double(x[0]))
    with pytest.raises(TypeError, match="the batch rule of double must give"):
        ow.vmap(double)(np.ones((2, 3)))


def test_a_constant_from_outside_has_a_gradient():
    w = ow.constant([1.0, 2])
    y = ow.vmap(lambda x: ow.fori_loop(0, 2, lambda _, c: c * w, ow.stack([x, x])))(ow.ones(3))
    assert ow.evaluate(ow.gradients(y, w)).tolist() == [6, 12]


def test_a_pullback_keeps_the_values_that_it_was_made_with():
    x = np.ones(3)
    _, pullback = ow.vjp(lambda x: x * x, x)
    x[:] = 5
    assert pullback(np.ones(3))[0].tolist() == [2, 2, 2]


@pytest.mark.parametrize("transform", [ow.vmap, ow.checkpoint])
def test_what_reads_a_variable_stays_in_the_graph(transform):
    v = ow.Variable(np.ones(3))
    y = ow.sum(transform(ow.square)(v) + transform(lambda x: x * v[0])(np.ones(3)))
    assert ow.evaluate(ow.gradients(y, v)).tolist() == [5, 2, 2]
