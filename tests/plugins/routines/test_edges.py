"""Gradients at ties, knots and masked NaN; loops, batches and files; and seeded comparisons with NumPy."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import check_derivatives, derivatives, run

import opweave as ow

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
XP, FP = np.array([0.0, 1, 3]), np.array([1.0, 3, 2])


def gradient(function, *arrays):
    return run(lambda *xs: ow.gradients(function(*xs), list(xs)), *map(np.asarray, arrays))


@pytest.mark.parametrize(
    ("x", "wanted"),
    [([5.0, 2, 2, 2, 1], [0, 1 / 3, 1 / 3, 1 / 3, 0]), ([2.0, 1, 3, 3], [0.5, 0, 0.25, 0.25])],
)
def test_ties_share_the_gradient_of_a_median(x, wanted):
    assert_allclose(gradient(ow.median, x)[0], wanted)


@slow
def test_many_quantiles_have_the_gradient_of_each_alone():
    x, q = RNG.integers(6, size=(2, 15)).astype(float), np.linspace(0, 1, 11)
    alone = sum(gradient(lambda x, q: ow.quantile(x, q, 1), x, one)[0] for one in q)
    assert_allclose(gradient(lambda x: ow.quantile(x, q, 1), x)[0], alone)


@slow
def test_a_quantile_has_one_sided_slopes_at_both_ends():
    assert_allclose(gradient(lambda q: ow.quantile([1.0, 2, 6], q), [0.0, 0.25, 1])[0], [2, 2, 8])


def test_interp_at_knots_and_outside():
    x = np.array([-np.inf, -1, 0, 1, 3, 4])
    dx, dxp, dfp = gradient(ow.interp, x, XP, FP)
    assert_array_equal(dx, [0, 0, 2, -0.5, -0.5, 0])
    assert_array_equal(dxp, [-2, 0.5, 0.5])
    assert_array_equal(dfp, [3, 1, 2])


@slow
def test_interp_with_a_repeated_knot_and_fills():
    found = gradient(ow.interp, [-1, 1.0, 2, 5], [0.0, 1, 1], FP, 7.0, 8.0)
    assert [g.tolist() for g in found] == [[0] * 4, [0] * 3, [0, 0, 1], 1, 2]


@pytest.mark.parametrize(("dtype", "order"), [("float64", 2), pytest.param("float32", 4, marks=slow)])
def test_the_derivatives_of_sinc(dtype, order):
    x = np.array([0, 1e-20, 1e-4, -0.2, 0.31, 0.33, 0.47, -0.49, 0.62, 0.78, 0.85, 7.3], dtype)
    with mpmath.workdps(80):
        for n, found in enumerate(derivatives(ow.sinc, x, order)):
            wanted = [float(mpmath.chop(mpmath.diff(mpmath.sincpi, float(t), n), 1e-60)) for t in x]
            assert_allclose(found, wanted, rtol=200 * np.finfo(dtype).eps)


@slow
def test_sinc_at_zero_at_a_high_order():
    wanted = [0 if n % 2 else (-1) ** (n // 2) * math.pi**n / (n + 1) for n in range(9)]
    assert_allclose(derivatives(ow.sinc, np.array(0.0), 8), wanted, rtol=1e-14)


X = np.array([[4.0, -1, 9, 2.5], [-1, -1, -1, -1]])
MASKED = {
    "std": lambda x: ow.std(x, 1, where=X > 0),
    "sum": lambda x: ow.sum(x, 1, where=X > 0),
    "prod": lambda x: ow.prod(x, 1, where=X > 0),
    "max": lambda x: ow.max(x, 1, where=X > 0, initial=0),
    "mean": lambda x: ow.mean(x, 1, where=X > 0),
    "var": lambda x: ow.var(x, 1, where=X > 0),
    **{
        name: lambda x, name=name: getattr(ow, name)(x, 1)
        for name in "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian".split()
    },
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name != "mean")) for name in MASKED])
def test_a_nan_that_is_left_out_reaches_no_derivative(name):
    found = derivatives(lambda x: MASKED[name](ow.sqrt(x)), X, 2)
    wanted = derivatives(lambda x: getattr(ow, name.removeprefix("nan"))(ow.sqrt(x)), X[X > 0], 2)
    assert_allclose(found[0][0], wanted[0])
    for ours, plain in zip(found[1:], wanted[1:], strict=True):
        assert_allclose(ours[X > 0], plain)
        assert not ours[X < 0].any()


@slow
def test_pieces_that_are_not_taken_add_no_nan():
    def pieces(x):
        return ow.piecewise(x, [x > 0], [ow.sqrt, 0]) + ow.select([x > 0], [ow.log(x)])

    assert_array_equal(gradient(pieces, [-1.0, 0, 4])[0], [0, 0, 0.5])


@slow
def test_gradients_of_the_small_functions_at_their_edges():
    assert_array_equal(gradient(lambda x: ow.modf(x)[0], [-2.0, 0, 1.5])[0], [1, 1, 1])
    assert_array_equal(gradient(ow.fmax, [np.nan, 1, 2], [1, np.nan, 2]), [[0, 1, 0.5], [1, 0, 0.5]])
    assert_array_equal(gradient(ow.heaviside, [0.0, 1], [0.5, 0.5]), [[0, 0], [1, 0]])
    assert_array_equal(gradient(lambda x: ow.frexp(x)[0], [3.0])[0], [0.25])
    assert_array_equal(gradient(lambda x: ow.vander(x, 3), [0.0, 2])[0], [1, 5])
    assert_array_equal(gradient(ow.nan_to_num, [np.nan, np.inf, 1])[0], [0, 0, 1])


T = np.linspace(0, 2, 9) ** 1.5
# Functions of a module and a vector of nine.
PROGRAMS = {
    "median": lambda m, x: m.median(x) + m.interp(x, T, x) + m.convolve(x, x[:3], "same"),
    "quantile": lambda m, x: m.nanquantile(x, [0.1, 0.6]) + m.partition(x, 4)[4],
    "periodic": lambda m, x: m.interp(3 * x, T[:5], x[:5], period=1.5),
    "gradient": lambda m, x: m.gradient(x, T + x / 99, edge_order=2) + m.trapezoid(x, T) + m.unwrap(4 * x),
    "histogram": lambda m, x: m.histogram(T, 3, density=True, weights=x * x)[0] * m.digitize(x[:3], T),
    "cov": lambda m, x: m.corrcoef(x, x * T)[0, 1] + m.cov(x, aweights=x * x),
    "insert": lambda m, x: m.delete(m.insert(x, m.argmax(x), 7), m.argmin(x)),
    "polynomials": lambda m, x: m.polyval(m.polyint(m.poly(x[:3])), x[:4]) + m.polydiv(x[:5], x[7:])[0],
    "polyfit": lambda m, x: m.polyfit(T + x / 99, x, 2),
    "roots": lambda m, x: m.sort(m.roots(m.poly(x[:3])).real),
    "pad": lambda m, x: m.pad(x, 2, "mean") * m.pad(x, 2, "reflect", reflect_type="odd"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name != "median")) for name in PROGRAMS])
def test_in_a_loop_and_a_batch_and_a_file(name, tmp_path):
    rows, program = RNG.normal(size=(3, 9)), PROGRAMS[name]
    x = ow.input("x", ("n", 9), "float64")
    looped = ow.scan(lambda _, row: (None, program(ow, row)), None, x)[1]
    ow.save(ow.compile([x], [looped, ow.vmap(lambda row: program(ow, row))(x)]), tmp_path / "routines.ow")
    for found in ow.load(tmp_path / "routines.ow")(rows):
        assert_allclose(found, [program(np, row) for row in rows], rtol=1e-11)


@slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients(name):
    x = np.array([0.3, -1.1, 1.7, 0.8, -0.4, 2.2, 0.1, 1.3, -0.7])
    check_derivatives(lambda x: PROGRAMS[name](ow, x), lambda x: PROGRAMS[name](np, x), [x], "float64", 1)


def test_fixed_sizes_run_in_a_loop():
    def step(_, k):
        found = ow.bincount(k, length=3), ow.extract(k > 0, k, size=3, fill_value=-1), ow.argwhere(k, size=1)
        return None, found

    _, found = run(lambda k: ow.scan(step, None, k), np.array([[0, 7, 2], [1, 1, 1]]))
    assert [y.tolist() for y in found] == [[[1, 0, 1], [0, 3, 0]], [[7, 2, -1], [1, 1, 1]], [[[1]], [[0]]]]


def test_a_value_out_of_range_raises_inside_a_loop():
    with pytest.raises(ValueError, match="quantile: q must be from 0 to 1, at test_edges"):
        run(lambda q: ow.scan(lambda _, q: (None, ow.quantile(FP, q)), None, q)[1], np.array([0.5, 2]))
    with pytest.raises(ValueError, match="bincount: x must not be negative"):
        run(
            lambda k: ow.scan(lambda _, k: (None, ow.bincount(k, length=3)), None, k)[1],
            np.array([[1], [-1]]),
        )


@slow
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("outer", [(0, None), (None, 0), (0, 0)])
def test_a_search_under_two_batches(axes, outer):
    def shape(which):
        return (2,) * (outer[which] is not None) + (3,) * (axes[which] is not None)

    a, v = np.sort(RNG.normal(size=(*shape(0), 11))), RNG.normal(size=(*shape(1), 4))
    found = ow.vmap(ow.vmap(ow.searchsorted, axes), outer)(a, v)
    for i, j in np.ndindex(2, 3):
        keys = ((i,) * (outer[k] is not None) + (j,) * (axes[k] is not None) for k in (0, 1))
        assert_array_equal(
            found[i, j], np.searchsorted(*(x[key] for x, key in zip((a, v), keys, strict=True)))
        )


@pytest.mark.parametrize("length", [pytest.param(n, marks=[slow] * (n != 70)) for n in (1, 2, 5, 70, 3001)])
def test_selection_and_search_on_all_kinds_of_rows(length):
    rng, ramp = np.random.default_rng(length), np.arange(length)
    special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1], (20, length))
    spread = [rng.integers(levels, size=length) for levels in (1, 2, 3, 9, 10**6) * 16]
    rows = np.vstack([special, *spread, ramp, -ramp, abs(ramp - length // 2)])
    kth, wanted = rng.integers(length, size=4), np.sort(rows)
    order, places = run(
        lambda x, k: (ow.argpartition(x, k), ow.vmap(ow.searchsorted)(ow.sort(x), x)), rows, kth
    )
    found = np.take_along_axis(rows, order, 1)
    assert (np.sort(order) == ramp).all()
    for k in kth:
        assert_array_equal(found[:, k], wanted[:, k])
        assert_array_equal(np.sort(found[:, :k]), wanted[:, :k])
    assert_array_equal(places, [np.searchsorted(*pair) for pair in zip(wanted, rows, strict=True)])


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_parts_and_roots_of_any_float(dtype):
    x = np.frombuffer(np.random.default_rng(1).bytes(80_000), dtype)
    x = x[np.isfinite(x)]
    n = np.random.default_rng(2).integers(-2, 3, x.size) * np.finfo(dtype).maxexp // 3
    root, (mantissa, exponent), scaled = run(lambda x, n: (ow.cbrt(x), ow.frexp(x), ow.ldexp(x, n)), x, n)
    assert_allclose(root, np.cbrt(x.astype(np.longdouble)), rtol=2 * np.finfo(dtype).eps)
    assert_array_equal((mantissa, exponent), np.frexp(x))
    with np.errstate(over="ignore"):
        assert_array_equal(scaled, np.ldexp(x, n))


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bounds", [None, (0, 1), (0.1, 0.7)])
def test_values_on_the_edges_of_bins(dtype, bounds):
    x = (np.arange(-3, 130) / 120).astype(dtype)
    for bins in (3, 10, 30):
        found, wanted = (
            run(lambda x, bins=bins: ow.histogram(x, bins, bounds), x),
            np.histogram(x, bins, bounds),
        )
        assert_array_equal(found[1], wanted[1], strict=True)
        assert_array_equal(found[0], wanted[0], strict=True)


def test_numpys_functions_dispatch_here():
    x = ow.input("x", (4,), "float64")
    found = np.median(x, axis=0), np.sum(x, where=x > 1, initial=1), np.interp(x, XP, FP, right=0)[3]
    assert ow.evaluate(found, {x: [0.0, 1, 2, 4]}) == (1.5, 7, 0)


@pytest.mark.parametrize("mode", ["full", pytest.param("same", marks=pytest.mark.slow)])
def test_an_infinite_tap_spares_the_borders_that_it_has_no_part_in(mode):
    a, inf = np.array([1.0, -2, 0, 4, 5, 6]), np.inf
    taps = np.array([[inf, 1, 2], [1, 2, -inf], [inf, 1, -inf], [1, np.nan, inf], [1, 2, 3]])
    found = ow.jit(ow.vmap(lambda v: [ow.convolve(a, v, mode), ow.correlate(v, a, mode)]))(taps)
    np.testing.assert_array_equal(found[0], [np.convolve(a, v, mode) for v in taps])
    np.testing.assert_array_equal(found[1], [np.correlate(v, a, mode) for v in taps])
