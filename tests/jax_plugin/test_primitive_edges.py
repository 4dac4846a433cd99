"""Elementwise primitives and reductions where C, NumPy and XLA part ways, against JAX."""

import functools
import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
comparing = pytest.importorskip("jax_plugin.primitive_cases")
lax, jnp = jax.lax, jax.numpy
assert_agree, case = comparing.assert_agree, comparing.case
FLOATS = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3, -3, 1e4, np.inf, -np.inf, np.nan]


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T


def named(functions, *arguments, **options):
    for name in functions.split():
        yield case(f"{name} of {np.asarray(arguments[0]).dtype}", getattr(lax, name), *arguments, **options)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers(dtype):
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max]
    x, y = pairs(values + ([-1, -2, -7, limits.min, limits.min + 1] if limits.min else []), dtype)
    assert_agree(
        [
            *named("div rem mul mulhi shift_left shift_right_logical shift_right_arithmetic", x, y),
            *named("clz population_count sign neg bitwise_not cumsum cumprod cummax", x),
            case(
                "by constants",
                lambda x: [f(x, x.dtype.type(n)) for f in (lax.div, lax.rem) for n in (0, 1, 8, 7)],
                x,
            ),
            case("powers", lambda x, y: [x**0, x**3, x**10, x ** (y % 5)], x, y),
            case("NumPy's", lambda x, y: [x // y, x % y, abs(x)], x, y),
            case("sums wrap", lambda x: [f(x.reshape(-1, 1 + len(x) % 2 * 8), (0,)) for f in REDUCTIONS], x),
            case("any case", lambda x: lax.select_n(x, x, x + 1, x + 2), x),
        ]
    )


REDUCTIONS = lax.reduce_sum, lax.reduce_prod, lax.reduce_and, lax.reduce_or, lax.reduce_xor, lax.reduce_max


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_conversions_and_rounding(dtype):
    with np.errstate(over="ignore"):
        bounds = np.array([s * 2.0**n for n in (7, 8, 15, 31, 32, 63, 64) for s in (1, -1)] + [0.5]).astype(
            dtype
        )
    x = np.concatenate([np.array(FLOATS, dtype), bounds, np.nextafter(bounds, 0, dtype=dtype)])
    targets = "bool int8 uint8 int16 int32 uint32 int64 uint64 float16 complex64".split()
    formats = (5, 10), (8, 7), (4, 3), (3, 0), (11, 52)
    bits = np.random.default_rng(0).integers(256, size=(9, x.itemsize)).astype(np.uint8)
    assert_agree(
        [
            *(
                case(f"to {t}", functools.partial(lax.convert_element_type, new_dtype=t), x, exact=True)
                for t in targets
            ),
            *named("round floor ceil sign abs is_finite", x, exact=True),
            case(
                "zeros",
                lambda x: [f(*pair) for f in (jnp.maximum, jnp.minimum) for pair in ((x, 0), (0, x))],
                x,
                exact=True,
            ),
            case("to even", jnp.rint, x, exact=True),
            *(
                case(f"in {f}", lambda x, f=f: lax.reduce_precision(x, *f), np.r_[x, x * 1.13], exact=True)
                for f in formats
            ),
            case("to bytes", lambda x: lax.bitcast_convert_type(x, np.uint8), x),
            case("from bytes", lambda x: lax.bitcast_convert_type(x, dtype), bits, exact=True),
            *named("nextafter rem", *pairs(FLOATS[2:], dtype), exact=True),
            case("searched", jnp.searchsorted, np.sort(x), x),
        ]
    )


def test_functions_at_special_values():
    dtype = "float32"
    x, (a, b) = np.array(FLOATS, dtype), pairs(FLOATS, dtype)
    unary = "exp exp2 expm1 log log1p sqrt rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh "
    unary += "asinh acosh atanh logistic erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e"
    assert_agree(
        [
            *named(unary, x),
            *named("pow atan2 max min div", a[(a != 1e4) & (b != 1e4)], b[(a != 1e4) & (b != 1e4)]),
            *named("igamma igammac igamma_grad_a", *pairs([-1, 0, 1, 2.5, np.nan], dtype)),
            *named("max min", a + 1j, b + 2j),
            case("powers", lambda x: [x**n for n in (-3, -1, 0, 2, 5, 0.5, -0.5, 1.5)], x),
            case("clamp", lambda a, b: lax.clamp(a, b, b[::-1]), a, b),
            *named("complex", a, b, exact=True),
            case("zeta", lax.zeta, *pairs([-1, 0, 0.5, 1, 2, 3, np.nan], dtype)),
            case("polygamma", lax.polygamma, *pairs([0, 1, 2, 3, 0.5, -1], dtype)),
            case(
                "betainc",
                lax.betainc,
                *np.array([*itertools.product([-1, 0, 0.5, 1, 3, np.inf], repeat=3)], dtype).T,
            ),
        ]
    )


def test_gradients_at_kinks_and_ties():
    a, b = pairs([-2, -1, -0.0, 0, 1, 2], "float64")
    ties = np.array([[1.0, 3, 3, 0, 3, 3, 4], [2, 2, 2, 1, 0, 0, 2]])
    assert_agree(
        [
            *named("abs sign round", a),
            *named("max min", a, b),
            case("clamp", lax.clamp, a, b, np.roll(a, 9)),
            case("powers", lambda x: [x**n for n in (0, 1, 2, 3, -2)], a),
            case("pow", lax.pow, abs(a), abs(b) + 1),
            case("rem", lax.rem, a * 1.7, b + 0.5),
            case("cases", lambda a, b: lax.select_n((a + 1).astype(int) % 3, a, b, a * b), a, b),
            case("rounded", lambda x: lax.reduce_precision(x, 5, 2), a),
            case("extremes", lambda x: [x.max(1), x.min(), x.prod(1), jnp.sort(x), lax.top_k(x, 3)], ties),
            *(
                case(f"{f.__name__} {reverse}", functools.partial(f, axis=1, reverse=reverse), ties)
                for f in (lax.cummax, lax.cummin, lax.cumprod, lax.cumsum, lax.cumlogsumexp)
                for reverse in (False, True)
            ),
        ],
        gradients=True,
    )


def test_gradients_of_special_and_complex_functions(rng):
    x, a = rng.uniform(0.1, 0.9, (2, 5))
    z, w = rng.normal(size=(2, 5)) + 1j * rng.normal(size=(2, 5))
    assert_agree(
        [
            *named("erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e cbrt logistic", x),
            *named("igamma igammac complex atan2", a, x),
            case("betainc", lambda x: lax.betainc(2.0, 0.5, x), x),
            case("polygamma", lambda x: lax.polygamma(2.0, x), x),
            *named("abs sign real imag conj exp log sqrt rsqrt tanh logistic asin", z),
            *named("acosh", z + 4),  # left of the imaginary axis, JAX's derivative has the wrong sign
            *named("mul div pow atan2", z, w),
            case("parts", lambda z, x: [lax.conj(x), z.astype(bool), z**-2, x.astype(complex)], z, x),
        ],
        gradients=True,
    )


def test_orders(rng):
    x = np.array([[np.nan, 1, -0.0, 0, -np.nan, -0.0, np.inf, 1, -np.inf]] * 2, np.float32)
    x[1] = rng.permutation(x[1])
    small = rng.integers(3, size=(3, 2, 9))
    assert_agree(
        [
            case(
                "sort",
                lambda x: [jnp.sort(x), jnp.argsort(x), jnp.argsort(x, descending=True)],
                x,
                exact=True,
            ),
            case("keys", lambda *xs: lax.sort(xs, 1, num_keys=3), small[0] > 0, small[1], x, small[2]),
            case("complex", lambda x, y: jnp.argsort(lax.complex(x, y), 1), x, small[0].astype(np.float32)),
            case(
                "top", lambda x: [lax.top_k(x, 9), lax.top_k(x.T, 2, axis=0), lax.top_k(x, 0)], x, exact=True
            ),
            case("first", lambda x: [x.argmax(1), x.argmin(0), (x > 0).argmax(), x.max(1)], x),
            case(
                "running",
                lambda x: [lax.cummax(x, 1), lax.cummin(x, 1, True), lax.cumlogsumexp(x, 1)],
                x[:, 1:],
            ),
            case(
                "nothing",
                lambda x: [f(x[:0], (0,)) for f in (lax.reduce_max, lax.reduce_min, lax.reduce_prod)],
                x,
            ),
        ]
    )


def test_reductions_by_any_function(rng):
    def largest(a, b):
        return tuple(lax.select(a[0] >= b[0], x, y) for x, y in zip(a, b, strict=True))

    x, y = rng.normal(size=(2, 3, 4, 5))
    assert_agree(
        [
            case("hypot", lambda x: lax.reduce(x, 0.0, jnp.hypot, (0, 2)), x),
            case("pairs", lambda x, y: lax.reduce((x, y), (-np.inf, 0.0), largest, (1,)), x, y),
            case("all", lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (0, 1, 2)), x / 9),
            case("plain", lambda x: lax.reduce(x, 0.0, lambda a, b: a + b, (1,)), x),
        ],
        gradients=True,
    )
