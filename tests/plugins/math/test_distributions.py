"""Samplers against SciPy's distributions, and their gradients against the derivatives of expectations."""

import itertools

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import opweave as ow
from opweave_special.gamma_slopes import log_quantile_slope

MANY = 200_000
UNLIKELY = 1e-4  # every test is seeded, so a p-value below this fails always or never
KEY = np.array([0x9E3779B97F4A7C15, 2027], np.uint64)
slow = pytest.mark.slow


def drawn(name, *parameters, dtype="float64", size=MANY, **options):
    """The parameters are fed, so that one kernel serves them all."""
    arrays = [np.asarray(p, dtype) for p in parameters]
    inputs = [ow.input(f"p{n}", array.shape, dtype) for n, array in enumerate(arrays)]
    y = getattr(ow.random, name)(*inputs, size=size, key=KEY, **options)
    return ow.compile(inputs, y)(*arrays)


def assert_fits(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > UNLIKELY


def assert_counts_fit(values, distribution):
    edges = np.unique(distribution.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 60), 0.999, 0.9999]))
    shares = np.diff(distribution.cdf(edges), prepend=0, append=1)
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(shares))
    assert not counts[shares == 0].any()
    assert stats.chisquare(counts[shares > 0], len(values) * shares[shares > 0]).pvalue > UNLIKELY


FLOATS = [
    ("exponential", (3,), stats.expon(0, 3)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("standard_cauchy", (), stats.cauchy),
    *(("weibull", (a,), stats.weibull_min(a)) for a in (0.5, 3)),
    ("standard_exponential", (), stats.expon),
    ("standard_normal", (), stats.norm),
    ("random", (), stats.uniform),
    ("gamma", (0.3, 2), stats.gamma(0.3, 0, 2)),
    *(("standard_gamma", (a,), stats.gamma(a)) for a in (0.999, 1, 2.5, 1e5)),
    ("chisquare", (3,), stats.chi2(3)),
    *(("standard_t", (df,), stats.t(df)) for df in (0.5, 4, np.inf)),
    *(("beta", ab, stats.beta(*ab)) for ab in [(0.5, 0.5), (0.2, 30), (2, 5), (1e4, 3e4)]),
    *(
        ("truncated_normal", bounds, stats.truncnorm(*bounds))
        for bounds in [(-1, 2), (-np.inf, 0.5), (-np.inf, np.inf), (6, np.inf), (-40, -39)]
    ),
]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=slow)])
@pytest.mark.parametrize(
    ("name", "parameters", "distribution"), FLOATS, ids=[f"{c[0]}{c[1]}" for c in FLOATS]
)
def test_floats_have_their_distributions(name, parameters, distribution, dtype):
    values = drawn(name, *parameters, dtype=dtype) if parameters else None
    if values is None:
        values = ow.evaluate(getattr(ow.random, name)(MANY, dtype, key=KEY))
    assert values.dtype == dtype
    assert np.isfinite(values).all()
    assert_fits(values.astype(float), distribution)
    for tail in (values < distribution.ppf(1e-3), values > distribution.isf(1e-3)):
        assert stats.binomtest(tail.sum(), MANY, 1e-3).pvalue > UNLIKELY


def test_gamma_at_extreme_shapes():
    for a in (1e12, 1e24):
        assert_fits((drawn("standard_gamma", a) - a) / np.sqrt(a), stats.norm)
    tiny = drawn("standard_gamma", 1e-3)
    for x in (1e-300, 1e-100, 1e-10, 0.1):
        assert stats.binomtest((tiny < x).sum(), MANY, special.gammainc(1e-3, x)).pvalue > UNLIKELY
    edges = drawn("standard_gamma", [0, 1e-320, 1e308, np.inf, -1, -np.inf, np.nan], size=(99, 7))
    np.testing.assert_allclose(edges, [[0, 0, 1e308, np.inf, np.nan, np.nan, np.nan]] * 99, rtol=1e-15)


@pytest.mark.parametrize("scale", [1e-6, 1e-40, 1e-310])
def test_tiny_concentrations_pick_a_corner(scale):
    corners = drawn("dirichlet", scale * np.array([1, 0, 2, 5]))
    np.testing.assert_allclose(corners.sum(1), 1)
    assert not corners[:, 1].any()
    assert (
        stats.chisquare(np.bincount(corners.argmax(1))[[0, 2, 3]], MANY * np.array([1, 2, 5]) / 8).pvalue
        > UNLIKELY
    )
    ends = drawn("beta", scale, 3 * scale)
    assert np.isfinite(ends).all()
    assert stats.binomtest((ends > 0.5).sum(), MANY, 0.25).pvalue > UNLIKELY


@slow
def test_dirichlet_has_beta_marginals():
    alpha = np.array([[0.3, 2, 5], [40, 1, 0.5]])
    values = drawn("dirichlet", alpha, size=(MANY, 2))
    for row, column in np.ndindex(alpha.shape):
        a = alpha[row, column]
        assert_fits(values[:, row, column], stats.beta(a, alpha[row].sum() - a))


@pytest.mark.parametrize("method", ["cholesky", pytest.param("eigh", marks=slow)])
def test_multivariate_normal(method):
    mean, cov = np.array([1, -2, 0.5]), np.array([[2, 0.6, -1], [0.6, 1, 0], [-1, 0, 3]])
    values = drawn("multivariate_normal", mean, cov, method=method)
    distances = np.einsum("ni,ij,nj->n", values - mean, np.linalg.inv(cov), values - mean)
    assert_fits(distances, stats.chi2(3))
    np.testing.assert_allclose(np.cov(values.T), cov, atol=0.03)
    assert np.isnan(drawn("multivariate_normal", mean, cov - 1.5 * np.eye(3), method=method, size=2)).all()


@slow
def test_multivariate_normal_with_stacked_or_singular_covariances():
    values = drawn("multivariate_normal", [0, 0], [[[1, 2], [2, 4]], np.eye(2)], size=(MANY, 2), method="svd")
    np.testing.assert_allclose(values[:, 0, 1], 2 * values[:, 0, 0], atol=1e-14)
    np.testing.assert_allclose(values.std(0), [[1, 2], [1, 1]], rtol=0.01)


@pytest.mark.parametrize("lam", [1e-3, 0.7, 9.99, 10, 14.3, 250.5, 3e9])
def test_poisson(lam):
    assert_counts_fit(drawn("poisson", lam), stats.poisson(lam))


def binomials(n, p):
    return ow.jit(lambda n, p: ow.random.binomial(n, p, MANY, key=KEY))(np.int64(n), np.float64(p))


@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (55, 0.8), (10**12, 3e-12), (10**6, 0.1234)]
)
def test_binomial(n, p):
    assert_counts_fit(binomials(n, p), stats.binom(n, p))


def test_counts_at_their_edges():
    assert not drawn("poisson", 0).any()
    assert [set(binomials(n, p)) for n, p in [(0, 0.5), (7, 0), (7, 1)]] == [{0}, {0}, {7}]
    for values, variance in [(drawn("poisson", 2.0**61), 2.0**61), (binomials(2**62, 0.5), 2.0**60)]:
        assert_fits((values - 2**61) / np.sqrt(variance), stats.norm)
        assert stats.chisquare(np.bincount(values % 16)).pvalue > UNLIKELY


def test_bernoulli():
    values = drawn("bernoulli", [0, 0.2, 1], size=(MANY, 3))
    assert values.dtype == bool
    assert not values[:, 0].any()
    assert values[:, 2].all()
    assert stats.binomtest(values[:, 1].sum(), MANY, 0.2).pvalue > UNLIKELY


def for_many_keys(sampler):
    return ow.jit(lambda key: ow.vmap(sampler)(ow.random.split(key, 50_000)))(KEY)


@pytest.mark.parametrize(
    ("population", "count", "p"),
    [(4, 4, None), (5, 3, None), (11, 2, None), pytest.param(4, 2, [0.1, 0, 0.3, 0.6], marks=slow)],
)
def test_draws_without_replacement_are_successive(population, count, p):
    picks = for_many_keys(lambda key: ow.random.choice(population, count, False, p, key=key))
    weights = np.full(population, 1 / population) if p is None else np.array(p)
    orders = np.array(list(itertools.permutations(np.flatnonzero(weights), count)))
    shares = np.prod(weights[orders] / (1 - np.cumsum(weights[orders], 1) + weights[orders]), 1)
    found, counts = np.unique(picks, axis=0, return_counts=True)
    np.testing.assert_array_equal(found, orders, strict=True)
    assert stats.chisquare(counts, len(picks) * shares).pvalue > UNLIKELY


@pytest.mark.parametrize("p", [None, [0, 0.1, 0, 0.3, 0.6, 0]])
def test_choice_with_replacement(p):
    values = ow.evaluate(ow.random.choice(6, MANY, p=p, key=KEY))
    assert_counts_fit(values, stats.rv_discrete(values=(range(6), p or [1 / 6] * 6)))


@slow
def test_choice_and_permutation_pick_slices_and_pass_gradients_to_them():
    x = ow.Variable(np.arange(24.0).reshape(2, 4, 3))
    picked, order = ow.random.choice(x, (5, 2), axis=1, key=KEY), ow.random.permutation(4, key=KEY)
    picks = ow.evaluate(ow.random.choice(4, (5, 2), key=KEY))
    found = ow.evaluate([picked, ow.gradients(picked, x), ow.random.permutation(x, -2, key=KEY), order])
    np.testing.assert_array_equal(found[0], x.numpy()[:, picks])
    np.testing.assert_array_equal(found[1][0, :, 0], np.bincount(picks.ravel(), minlength=4))
    np.testing.assert_array_equal(found[2], x.numpy()[:, found[3]])
    assert sorted(found[3]) == [0, 1, 2, 3]


@slow
def test_populations_may_be_symbolic_empty_or_huge():
    x = ow.input("x", ("n",))
    shuffle = ow.compile([x], ow.random.permutation(x))
    assert [sorted(shuffle(np.arange(n))) for n in (0, 1, 300)] == [[], [0], list(range(300))]
    few = ow.evaluate(ow.random.choice(10**15, 5, replace=False, key=KEY))
    assert len(set(few)) == 5
    assert few.max() > 10**14
    with pytest.raises(ValueError, match="cannot draw 3 from a population of 2 without replacement"):
        ow.evaluate(ow.random.choice(x, 3, replace=False), {x: [1, 2]})


def true_slope(point, x):
    def tail(shape):
        lower, upper = (0, x) if x < point else (x, mpmath.inf)
        return (-1 if x < point else 1) * mpmath.gammainc(shape, lower, upper, regularized=True)

    with mpmath.workdps(40):
        a, step = mpmath.mpf(point), mpmath.mpf(10) ** -15
        density = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a))
        return float((tail(a + step) - tail(a - step)) / (2 * step) / density)


@pytest.mark.parametrize(("double", "tolerance"), [(False, 3e-8), pytest.param(True, 1e-11, marks=slow)])
def test_the_slope_of_a_quantile(double, tolerance):
    points = [(a, x) for a in (1e-3, 0.3, 1, 2.5, 7) for x in (1e-250, 1e-3, 1.99, 2.01, 2.99, 3.01, 9, 45)]
    points += [(a, a + z * np.sqrt(a)) for a in (50, 1e4) for z in (-6, -0.01, 0.3, 8)]
    a, x = np.transpose(points)
    found = ow.evaluate(log_quantile_slope(*map(ow.constant, (a, x, np.log(x))), double=double))
    np.testing.assert_allclose(found, [true_slope(*point) for point in points], rtol=tolerance)
    # Beyond mpmath's reach, the integral and the expansion meet.
    a = np.array([[1e7], [1e7 + 1e-7]])
    log_x = np.log(1e7 + np.array([-6, 0, 1, 6]) * 1e7**0.5)
    below, above = ow.evaluate(
        log_quantile_slope(*map(ow.constant, (a, np.exp(log_x), log_x)), double=double)
    )
    np.testing.assert_allclose(below, above, rtol=10 * tolerance)


@slow
def test_a_gamma_draw_moves_like_its_quantile_to_second_order():
    a = ow.Variable(np.repeat([0.2, 1, 3, 30], 9))
    x = ow.random.standard_gamma(a, key=KEY)
    first = ow.gradients(x, a)
    x, first, second = ow.evaluate([x, first, ow.gradients(first, a)])
    a = a.numpy()
    down, up = (special.gammaincinv(a * (1 + h), special.gammainc(a, x)) for h in (-1e-4, 1e-4))
    np.testing.assert_allclose(first, (up - down) / (2e-4 * a), rtol=1e-5)
    np.testing.assert_allclose(second, (up - 2 * x + down) / (1e-4 * a) ** 2, rtol=1e-3, atol=1e-6)
    tangent = ow.jvp(lambda a: ow.random.standard_gamma(a, key=KEY), (a,), (np.ones_like(a),))[1]
    np.testing.assert_allclose(tangent, first, rtol=1e-12)


# A sampler's parameters, a statistic of its draws, and that statistic's expectation.
EXPECTATIONS = [
    ("gamma", (0.4, 2), lambda x: x * x, lambda a, scale: a * (a + 1) * scale**2),
    ("beta", (0.6, 3), lambda x: x, lambda a, b: a / (a + b)),
    ("chisquare", (5,), ow.log, lambda df: special.digamma(df / 2)),
    ("standard_t", (9,), lambda x: x * x, lambda df: df / (df - 2)),
    ("laplace", (1, 2), lambda x: x * x, lambda loc, scale: loc**2 + 2 * scale**2),
    ("lognormal", (0.1, 0.5), lambda x: x, lambda mean, sigma: np.exp(mean + sigma**2 / 2)),
    ("truncated_normal", (-0.5, 2), lambda x: x, lambda a, b: stats.truncnorm.mean(a, b)),
    ("truncated_normal", (-np.inf, -7), lambda x: x, lambda a, b: stats.truncnorm.mean(a, b)),
    ("truncated_normal", (1, np.inf), lambda x: x, lambda a, b: stats.truncnorm.mean(a, b)),
    (
        "dirichlet",
        (0.5, 2, 4),
        lambda x: x[:, 0] * x[:, 1],
        lambda a, b, c: a * b / (a + b + c) / (a + b + c + 1),
    ),
]


@pytest.mark.parametrize(
    ("name", "parameters", "statistic", "expectation"),
    [pytest.param(*case, id=case[0], marks=[slow] * (n > 0)) for n, case in enumerate(EXPECTATIONS)],
)
def test_gradients_are_unbiased(name, parameters, statistic, expectation):
    sources = [ow.Variable(np.full(MANY, p, "float32")) for p in parameters]
    values = getattr(ow.random, name)(*([ow.stack(sources, 1)] if name == "dirichlet" else sources), key=KEY)
    slopes = np.array(ow.evaluate(ow.gradients(statistic(values), sources)), float)
    for slope, step in zip(slopes, 1e-5 * np.eye(len(parameters)), strict=True):
        wanted = (expectation(*(parameters + step)) - expectation(*(parameters - step))) / 2e-5
        assert abs(slope.mean() - wanted) <= 4 * slope.std() / np.sqrt(MANY)


@slow
def test_the_gradient_of_a_multivariate_normals_second_moment():
    mean, cov = ow.Variable(np.array([1.0, -2])), ow.Variable(np.array([[2, 0.6], [0.6, 1]]))
    x = ow.random.multivariate_normal(mean, (cov + cov.T) / 2, MANY, key=KEY)
    of_mean, of_cov = ow.evaluate(ow.gradients(ow.mean(x[:, 0] * x[:, 1]), [mean, cov]))
    np.testing.assert_allclose([*of_mean, *of_cov.flat], [-2, 1, 0, 0.5, 0.5, 0], atol=0.02)


@slow
def test_rejections_are_not_blamed_for_a_later_nan():
    a = ow.input("a", (500,))
    with pytest.raises(ow.NumericsError, match=r"^log "):
        ow.compile([a], ow.log(-ow.random.gamma(a, key=KEY)), check_numerics=True)(np.ones(500))


@ow.jit
def of_any_parameters(a, n, p):
    return ow.random.standard_gamma(a, 64, key=KEY), ow.random.binomial(n, p, 64, key=KEY)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(), st.integers(0, 2**63 - 1), st.floats(0, 1))
def test_any_parameters_give_draws_in_the_support(a, n, p):
    floats, counts = of_any_parameters(np.float64(a), np.int64(n), np.float64(p))
    assert (floats >= 0).all() if a >= 0 else np.isnan(floats).all()
    assert ((counts >= 0) & (counts <= n)).all()
    assert (abs(counts - n * p) <= 8 * np.sqrt(n * p * (1 - p)) + 8 + n * 1e-15).all()


@slow
@pytest.mark.parametrize("name", ["standard_gamma", "dirichlet"])
def test_gradients_are_finite_at_extreme_shapes(name):
    a = ow.Variable(np.array([[0, 1e-300, 1e-30, 1e-3], [0, 1, 1e8, 1e200], [1e-320] * 4] * 50))
    y = getattr(ow.random, name)(a, key=KEY)
    assert np.isfinite(ow.evaluate(ow.gradients(y * np.arange(4), a))).all()


@slow
@pytest.mark.parametrize(
    ("name", "parameters"),
    [("gamma", (1, -1)), ("beta", (0, 1)), ("beta", (1, np.nan)), ("chisquare", (0,)), ("standard_t", (-1,)),
     ("dirichlet", ([1, -1],)), ("dirichlet", ([0, 0],)), ("exponential", (-1,)), ("lognormal", (0, -1)),
     ("truncated_normal", (1, 0))],
)  # fmt: skip
def test_fed_floats_out_of_range_give_nan(name, parameters):
    assert np.isnan(drawn(name, *parameters, size=20)).all()


@slow
@pytest.mark.parametrize(
    ("sampler", "value", "message"),
    [
        *((ow.random.poisson, lam, "needs lam from 0") for lam in (-1, np.nan, 1e19)),
        (ow.random.bernoulli, [0.5, 1.1], "must be from 0 to 1"),
        (lambda p: ow.random.binomial(3, p), np.nan, "p from 0 to 1"),
        (lambda p: ow.random.choice(2, p=p), [0.5, 0.6], "sums to 1"),
        (lambda p: ow.random.choice(2, 2, False, p), [0, 1], "as many nonzero p"),
    ],
)
def test_fed_parameters_of_integers_raise(sampler, value, message):
    with pytest.raises(ValueError, match=message):
        ow.jit(sampler)(np.array(value, float))


@slow
@pytest.mark.parametrize("name", ["exponential", "standard_gamma", "standard_t", "lognormal"])
def test_dtypes_follow_the_parameters(name):
    sampler = getattr(ow.random, name)
    draws = [sampler(p, key=KEY) for p in (3, np.arange(3, 5), np.float16(3), np.float64(3))]
    draws.append(sampler(3.0, dtype="float64", key=KEY))
    found = ow.evaluate(draws)
    assert [x.dtype for x in found] == ["float32", "float32", "float16", "float64", "float64"]
    np.testing.assert_allclose([x.flat[0] for x in found], found[3], rtol=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ow.random.gamma(-1), "random.gamma: shape must not be negative, but got -1"),
        (lambda: ow.random.gamma((2, 3)), "give the shape as size="),
        (lambda: ow.random.gamma(1j), "must be a float"),
        (lambda: ow.random.gamma(np.ones(3), size=2), "do not broadcast to the size"),
        (lambda: ow.random.beta(1, [1, 0]), "b must be positive"),
        (lambda: ow.random.dirichlet(1.0), "need an axis"),
        (lambda: ow.random.gumbel(0, -1), "scale must not be negative"),
        (lambda: ow.random.truncated_normal(1, 0), "needs lower <= upper"),
        (lambda: ow.random.multivariate_normal([0, 0], np.eye(3)), "mean has 2 elements but cov 3"),
        (lambda: ow.random.multivariate_normal([0], [[1]], method="qr"), "method must be"),
        (lambda: ow.random.poisson(np.inf), "lam must be from 0"),
        (lambda: ow.random.bernoulli(2), "p must be from 0 to 1"),
        (lambda: ow.random.binomial(2.5, 0.5), "n must be an integer"),
        (lambda: ow.random.binomial(-1, 0.5), "n must not be negative"),
        (lambda: ow.random.choice(0), "from a population of 0"),
        (lambda: ow.random.choice(3, p=[0.5, 0.5]), "p has 2 elements but the population 3"),
        (lambda: ow.random.choice(2, p=[2, -1]), "must not be negative"),
        (lambda: ow.random.permutation(ow.constant(3)), "static_argnums"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("p", [1e-12, 0.03, 0.6])
def test_geometric(p):
    assert_counts_fit(drawn("geometric", p), stats.geom(p))


def test_geometric_and_weibull_at_their_edges():
    assert drawn("geometric", [1, 1e-300], size=(9, 2)).tolist() == [[1, 2**63 - 1]] * 9
    np.testing.assert_array_equal(drawn("weibull", [0, np.inf, -1, np.nan], size=4), [0, 1, np.nan, np.nan])
    with pytest.raises(ValueError, match="geometric needs p above 0"):
        drawn("geometric", 0.0)
    a = ow.Variable(np.full(5, 1.5))
    x = ow.random.weibull(a, key=KEY)
    x, slope = ow.evaluate([x, ow.gradients(x, a)])
    np.testing.assert_allclose(slope, -x * np.log(x) / 1.5, rtol=1e-13)


def test_multinomial():
    n, p = np.array([7, 900]), np.array([[0.2, 0, 0.5, 0.3], [0.1, 0.2, 0.3, 0]])
    counts = ow.evaluate(ow.random.multinomial(n, p, (MANY, 2), key=KEY))
    assert (counts.sum(-1) == n).all()
    assert not counts[:, 0, 1].any()
    p[1, 3] = 0.4  # what the others leave
    for row, classes in itertools.product(range(2), [[0], [2], [3], [0, 3], [1, 2]]):
        assert_counts_fit(counts[:, row, classes].sum(1), stats.binom(n[row], p[row, classes].sum()))


@slow
def test_multinomial_at_its_edges():
    p = ow.input("p", ("classes",))
    draw = ow.compile([p], ow.random.multinomial(10**15, p))
    assert draw(np.ones(1)).tolist() == [10**15]
    for k in (3, 10, 25):
        assert draw(np.array([1 / k] * k + [0]))[-1] == 0
    for wrong in ([0.7, 0.7, 0], [-0.1, 1], [np.nan, 0.5]):
        with pytest.raises(ValueError, match="multinomial needs"):
            draw(np.array(wrong))
        with pytest.raises(ValueError, match="pvals must be from 0 to 1"):
            ow.random.multinomial(3, wrong)
    keys = ow.random.split(KEY, 3)
    batched = ow.vmap(lambda key: ow.random.multinomial(50, [0.5, 0.2, 0.3], key=key))(keys)
    assert batched[2].tolist() == ow.random.multinomial(50, [0.5, 0.2, 0.3], key=keys[2]).tolist()


@pytest.mark.parametrize("name", sorted({*ow.random.__all__} - {"key", "split", "fold_in"}))
def test_a_key_in_the_place_of_a_parameter_is_refused(name):
    for key in (KEY, ow.input("key", (2,), "uint64")):
        with pytest.raises(TypeError, match=f"random.{name}:.*key as key="):
            getattr(ow.random, name)(key, (3,))


def test_a_pair_of_uint64_can_still_be_a_parameter():
    assert ow.random.integers(np.array([1, 5], "uint64"), np.array([2, 6], "uint64")).tolist() == [1, 5]
    assert sorted(ow.random.permutation(x=KEY).tolist()) == sorted(KEY.tolist())
