"""An op of each kind, declared as a third party would."""

import math

import numpy as np
import pytest
from oracles import check_derivatives, run

import opweave as ow


@ow.elementwise
def softsign(x, *, scale=1.0):
    return scale * x / (1 + abs(x))


@softsign.gradient
def _(dy, y, x, *, scale):
    return dy * scale / (1 + abs(x)) ** 2


@ow.index_map
def mirrored(x, *, width):
    (n,) = x.shape
    return (n + 2 * width,), lambda i: x[n - 1 - abs(n - 1 - abs(i - width))]


@ow.index_map
def rows(x, picked):
    return (picked.shape[0], x.shape[1]), lambda i, j: x[picked[i], j]


@ow.index_map
def shifted(x, *, by):
    return x.shape, lambda i, j: x[i, j - by].padded(7)


@ow.reduction(start=(-math.inf, 0))
def soft_maximum(a, b):
    top = max(a[0], b[0])
    return top, 0 if top == -math.inf else a[1] * math.exp(a[0] - top) + b[1] * math.exp(b[0] - top)


@soft_maximum.enter
def _(x):
    return x, 1.0


@soft_maximum.finish
def _(state):
    return state[0] + math.log(state[1])


@soft_maximum.gradient
def _(dy, y, x, *, axis):
    return dy * ow.exp(x - y)


@ow.contraction
def correlate(signal, taps):
    (n,), (k, m) = signal.shape, taps.shape
    return (n - k + 1, m), (k,), lambda i, j, t: signal[i + t] * taps[t, j]


@ow.composite
def standardised(x, *, axis=-1):
    centred = x - ow.mean(x, axis, True)
    return centred / ow.sqrt(ow.mean(centred**2, axis, True)), centred


@ow.op
def pairwise_distance(a, b):
    ow.same_size(a.shape[1], b.shape[1])
    return ow.Spec((a.shape[0], b.shape[0]), a.dtype)


@pairwise_distance.cpu
def _(a, b, out, *, part):
    for i in ow.share(part, len(a)):
        for j in range(len(b)):
            out[i, j] = math.sqrt(((a[i] - b[j]) ** 2).sum())


@pairwise_distance.gradient
def _(dy, y, a, b):
    pull = dy / y
    return pull.sum(1)[:, None] * a - pull @ b, pull.sum(0)[:, None] * b - pull.T @ a


@ow.op
def sine_and_cosine(x):
    return x.spec, x.spec


@sine_and_cosine.host
def _(x):
    return np.sin(x), np.cos(x)


@sine_and_cosine.gradient
def _(dy, y, x):
    return dy[0] * y[1] - dy[1] * y[0]


@ow.op
def positives(x):
    return ow.Spec((None,), x.dtype)


@positives.host
def _(x):
    return x[x > 0]


CASES = {
    "elementwise": (lambda x: softsign(x, scale=2), lambda x: 2 * x / (1 + abs(x)), [(3, 19)]),
    "index map": (lambda x: mirrored(x, 3), lambda x: np.pad(x, 3, "reflect"), [(21,)]),
    "index map with indices": (lambda x: rows(x, [2, 0, 2]), lambda x: x[[2, 0, 2]], [(3, 19)]),
    "index map with a fill": (
        lambda x: shifted(x, 2),
        lambda x: np.pad(x[:, :-2], [(0, 0), (2, 0)], constant_values=7),
        [(3, 19)],
    ),
    "reduction": (lambda x: soft_maximum(x, 1), lambda x: np.logaddexp.reduce(x, 1), [(3, 19)]),
    "long reduction": (soft_maximum, lambda x: np.logaddexp.reduce(x, None), [(301, 199)]),
    "contraction": (
        correlate,
        lambda s, t: np.lib.stride_tricks.sliding_window_view(s, 5) @ t,
        [(37,), (5, 3)],
    ),
    "composite": (
        lambda x: standardised(x)[0],
        lambda x: (x - x.mean(1)[:, None]) / x.std(1)[:, None],
        [(3, 19)],
    ),
    "general": (pairwise_distance, lambda a, b: np.linalg.norm(a[:, None] - b, axis=2), [(93, 4), (50, 4)]),
    "host": (lambda x: 2 * sine_and_cosine(x * x)[1], lambda x: 2 * np.cos(x * x), [(3, 19)]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name, dtype, rng):
    function, reference, shapes = CASES[name]
    check_derivatives(function, reference, [rng.normal(size=shape) for shape in shapes], dtype)


@pytest.mark.parametrize("shape", [("a", "b"), (None, None), None])
@pytest.mark.parametrize("name", ["elementwise", "index map with indices", "reduction", "composite", "host"])
def test_unknown_sizes_and_ranks_give_the_same_gradients(name, shape, rng):
    def derivatives(declared):
        x = ow.input("x", declared, "float64")
        y = CASES[name][0](x)
        first = ow.gradients(y**3, x)
        return ow.compile([x], [y, first, ow.gradients(first**2, x)])(data)

    data = rng.normal(size=(3, 19))
    for got, wanted in zip(derivatives(shape), derivatives((3, 19)), strict=True):
        np.testing.assert_allclose(got, wanted)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_reduction_has_a_cumulative_form(axis, reverse, rng):
    x = rng.normal(size=(700, 19))
    turned = (lambda a: np.flip(a, axis)) if reverse else (lambda a: a)
    got = run(lambda x: soft_maximum.cumulative(x, axis, reverse), x)
    np.testing.assert_allclose(got, turned(np.logaddexp.accumulate(turned(x), axis)))


def test_a_map_that_leaves_its_input_raises():
    @ow.index_map
    def overrun(x):
        return x.shape, lambda i: x[i + 1]

    with pytest.raises(IndexError, match="overrun: index 3 is out of range for size 3"):
        run(overrun, np.zeros(3))


def test_a_general_kernel_gets_scratch_and_attributes_and_may_raise():
    @ow.op
    def smoothed(x, *, weights, strict=False):
        return x.spec, ow.Spec((), "int64")

    @smoothed.scratch
    def _(x, *, weights, strict):
        return ow.Spec((x.shape[0] + 1,), x.dtype)

    @smoothed.cpu
    def _(x, out, count, padded, *, weights, strict):
        if strict and x[0] < 0:
            raise ValueError("starts below zero")
        padded[0], padded[1:], count[()] = 0, x, len(x)
        out[:] = weights[0] * padded[:-1] + weights[1] * padded[1:]

    out, count = run(lambda x: smoothed(x, (0.5, 2.0)), np.float32([2, 4]))
    assert (out.tolist(), count) == ([4, 9], 2)
    with pytest.raises(ValueError, match="smoothed: starts below zero"):
        run(lambda x: smoothed(x, (0.5, 2.0), True)[0], np.float32([-2, 4]))


def test_a_size_may_depend_on_data_and_effects_happen_once(capsys):
    x = ow.input("x", (None,))
    kept = positives(ow.print(x * 2, "doubled"))
    function = ow.compile([x], [kept + 1, kept.mean(), kept.shape[0]])
    assert [r.tolist() for r in function([1, -1, 2])] == [[3, 5], 3, 2]
    assert [r.tolist() for r in function([1, -1, -2])] == [[3], 2, 1]
    assert capsys.readouterr().out.count("doubled") == 2


def test_a_host_result_is_held_to_the_shape_rule():
    op = ow.op(lambda x: x.spec, name="short")
    op.host(lambda x: x[1:])
    with pytest.raises(ValueError, match=r"short: returned shape \(2,\), but its rule says \(3,\)"):
        run(op, np.zeros(3))


def test_a_missing_rule_or_kernel_names_the_op():
    op = ow.op(lambda x: x.spec, name="bare")
    x = ow.input("x", (3,))
    with pytest.raises(ow.GradientError, match=r"bare .* has no gradient.*test_kinds.py"):
        ow.gradients(op(x), x)
    with pytest.raises(ow.KernelError, match="bare has no CPU kernel"):
        run(op, np.zeros(3))


def test_a_composite_checks_sizes_once_they_are_fed_and_takes_the_blame():
    @ow.composite
    def paired_rows(x, picked, weights):
        ow.same_size(picked.shape[0], weights.shape[0], "{} rows but {} weights")
        return rows(x, picked) * weights

    inputs = [ow.input("x", (2, 2)), ow.input("picked", (None,), "int32"), ow.input("weights", (None, 1))]
    function = ow.compile(inputs, paired_rows(*inputs))
    with pytest.raises(ow.ShapeError, match="paired_rows: 2 rows but 1 weights"):
        function(np.eye(2), [0, 1], [[1]])
    with pytest.raises(IndexError, match="paired_rows: index 7"):
        function(np.eye(2), [7], [[1]])
