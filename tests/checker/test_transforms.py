"""The checker finds a wrong batch or tangent rule, and takes composites with loops and branches."""

import numpy as np
import pytest

import opweave as ow


def failure(op, **options):
    with pytest.raises(ow.CheckError) as caught:
        ow.check(op, **options)
    return caught.value


def running_total(*, gradient, dtype=float):
    op = ow.op(lambda x: x.spec, name="running_total")
    op.host(lambda x: np.cumsum(x, -1))
    op.samples(lambda rng: [(rng.normal(size=(2, 5)) * (1 + 2j if dtype is complex else 1)).astype(dtype)])
    if gradient:
        op.gradient(lambda dy, y, x: ow.cumsum(dy, axis=-1, reverse=True))
    return op


@pytest.mark.parametrize("dtype", [float, complex, np.float32])
@pytest.mark.parametrize("gradient", [False, True])
def test_right_rules_pass(gradient, dtype):
    op = running_total(gradient=gradient, dtype=dtype)
    op.batch(lambda x: op(x))
    op.tangent(lambda tangents, y, x: op(tangents[0]))
    ow.check(op)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x: ow.cumsum(x, axis=0),
        lambda x: ow.cumsum(x, axis=-1)[::-1],
        lambda x: ow.broadcast_to(ow.cumsum(x[0], axis=-1), x.shape),
    ],
    ids=["along the examples", "examples reversed", "only the first example"],
)
def test_a_wrong_batch_rule(rule):
    op = running_total(gradient=False)
    op.batch(rule)
    error = failure(op)
    assert error.check == "vmap"
    assert "with array 1 mapped, against a loop over 3 examples, result 0 is" in str(error)


def test_a_batch_rule_that_takes_an_argument_for_shared():
    op = ow.op(lambda x, places: x.spec, name="shuffled")
    op.host(lambda x, places: x[places])
    op.batch(lambda x, places: ow.take(x, places[0], axis=1))
    op.samples(lambda rng: [(rng.normal(size=4), np.array([2, 0, 3, 1]))])
    assert "with arrays 1, 2 mapped" in str(failure(op))


def test_an_op_whose_size_depends_on_values_is_not_mapped():
    op = ow.composite(lambda x: x[x > 0], name="positives")
    op.samples(lambda rng: [rng.normal(size=9)])
    ow.check(op, only="vmap")


@pytest.mark.parametrize(("gradient", "against"), [(True, "the gradient gives"), (False, "differences give")])
@pytest.mark.parametrize(
    "rule",
    [
        lambda t: ow.cumsum(t, axis=-1, reverse=True),
        lambda t: 1.000001 * ow.cumsum(t, axis=-1),
        lambda t: t / 0,
    ],
    ids=["transposed", "a millionth off", "not finite"],
)
def test_a_wrong_tangent_rule(rule, gradient, against):
    op = running_total(gradient=gradient)
    op.tangent(lambda tangents, y, x: rule(tangents[0]))
    error = failure(op)
    assert error.check == "jvp"
    assert "along a random direction of array 1" in str(error)
    assert against in str(error)


def test_a_tangent_rule_that_is_not_linear():
    op = running_total(gradient=False)
    op.tangent(lambda tangents, y, x: op(abs(tangents[0])))
    assert failure(op).check == "jvp"


def test_a_tangent_that_is_wrong_only_where_it_is_small():
    op = ow.composite(lambda x: ow.exp(x), name="growth")
    op.tangent(lambda tangents, y, x: tangents[0] * ow.where(x < -40, 0, y))
    op.samples(lambda rng: [np.array([-50.0, 0.5, 2])])
    assert failure(op).check == "jvp"


@pytest.mark.parametrize("factor", [1, 2])
def test_a_composite_with_only_a_tangent_rule(factor):
    inner = running_total(gradient=False)
    op = ow.composite(lambda x: inner(x), name="wrapped")
    op.tangent(lambda tangents, y, x: factor * inner(tangents[0]))
    op.samples(lambda rng: [rng.normal(size=4)])
    if factor == 1:
        ow.check(op)
    else:
        assert "differences give" in str(failure(op))


def test_first_order_does_not_ask_for_forward_mode():
    op, backward = running_total(gradient=False), ow.op(lambda dy: dy.spec, name="backward")
    backward.host(lambda dy: np.cumsum(dy[..., ::-1], -1)[..., ::-1])
    op.gradient(lambda dy, y, x: backward(dy))
    ow.check(op, order=1)


def decay(rate, inflow):
    return ow.scan(lambda level, x: (level * rate + x, ow.sin(level)), 0.0, inflow)


def root(a):
    return ow.while_loop(lambda x: abs(x * x - a) > 1e-6 * a, lambda x: (x + a / x) / 2, a)


def powers(a, count):
    return ow.fori_loop(1, count, lambda i, y: ow.index_set(y, i, y[i - 1] * a), ow.ones(5, a.dtype))


def clipped(x):
    return ow.cond(ow.sum(x * x) > 1, lambda: x / ow.sqrt(ow.sum(x * x)), lambda: x)


def row_norms(x):
    return ow.vmap(lambda row: ow.sqrt(ow.sum(row * row)))(x)


@pytest.mark.parametrize(
    ("function", "sample"),
    [
        (decay, ow.Sample(np.array(0.5), np.linspace(1, 2, 4))),
        (root, ow.Sample(np.array(9.0))),
        (powers, ow.Sample(np.array(2.0), np.array(4), expect=np.array([1.0, 2, 4, 8, 1]))),
        (clipped, ow.Sample(np.array([0.66, 0.88]), expect=np.array([0.6, 0.8]))),
        (row_norms, ow.Sample(np.array([[3.0, 4], [5, 12]]), expect=np.array([5.0, 13]))),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_composite_with_regions(function, sample):
    op = ow.composite(function)
    op.samples(lambda rng: [sample])
    ow.check(op)
