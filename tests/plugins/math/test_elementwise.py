"""Elementwise ops against NumPy, above all where Numba's own arithmetic differs from it."""

import itertools
import math

import numpy as np
import pytest
from oracles import derivatives, run

import opweave as ow

INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
EXACT = """abs add bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    ceil conj copysign divide equal floor floor_divide greater greater_equal imag isfinite isinf isnan less
    less_equal logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter
    not_equal positive real remainder rint round sign signbit sqrt square subtract trunc""".split()
ROUNDED = """acos acosh asin asinh atan atan2 atanh cos cosh exp exp2 expm1 hypot log log1p log2 log10
    logaddexp pow reciprocal sin sinh tan tanh""".split()
ALIASES = """absolute amax amin arccos arccosh arcsin arcsinh arctan arctan2 arctanh around bitwise_not
    conjugate invert left_shift mod power right_shift true_divide""".split()


def arity(name):
    return getattr(getattr(np, name), "nin", 1)


def corners(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([False, True])
    if kind in "iu":
        info = np.iinfo(dtype)
        values = (info.min, info.min + 1, -7, -1, 0, 1, 2, 7, 8, 31, 32, 63, 64, 65, info.max - 1, info.max)
        return np.array([value for value in values if value >= info.min], dtype)
    if kind == "c":
        return np.array([0, 1, -2, 1j, 1 + 2j, 1 - 2j, -0.5 + 0.25j], dtype)
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 7, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def compare(name, *dtypes, values=corners):
    """Every combination of the values, so that each meets many lanes and the tail."""
    grids = np.meshgrid(*(values(dtype) for dtype in dtypes))
    args = [grid.ravel() for grid in grids]
    try:
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(*args)
    except TypeError:
        with pytest.raises(TypeError, match=f"{name}: is not defined for"):
            run(getattr(ow, name), *args)
        return
    got = run(getattr(ow, name), *args)
    assert got.dtype == wanted.dtype
    if wanted.dtype.kind in "fc" and (name in ROUNDED or args[0].dtype.kind == "c"):
        info = np.finfo(wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=8 * info.eps, atol=4 * info.smallest_subnormal)
        return
    np.testing.assert_array_equal(got, wanted)
    if wanted.dtype.kind == "f" and name not in (
        "maximum",
        "minimum",
        "nextafter",
    ):  # NumPy's zeros vary there
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("floor_divide", "int8 int64 uint64 float32 float64"),
        ("remainder", "int32 int64 float32"),
        ("bitwise_left_shift", "int8 uint32 int64"),
        ("bitwise_right_shift", "int32 uint64"),
        ("bitwise_invert", "bool uint8 float32"),
        ("abs", "int8 float32 complex64"),
        ("sign", "int64 float32 complex128"),
        ("floor", "int64 float32"),
        ("round", "float32"),
        ("maximum", "float32 uint64 complex64"),
        ("minimum", "float64"),
        ("nextafter", "float16 float32"),
        ("logaddexp", "float32"),
        ("isfinite", "float32 int32"),
        ("signbit", "float32"),
        ("subtract", "bool"),
        ("divide", "complex64"),
    ],
)
def test_corners(name, dtypes):
    for dtype in dtypes.split():
        compare(name, *[dtype] * arity(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_corners_of_every_dtype(name):
    def values(dtype):
        found = corners(dtype)
        if name in ROUNDED and found.dtype.kind == "c":  # off the poles and the branch cuts
            return found[(found.real != 0) & (found.imag != 0)]
        if name in ("pow", "reciprocal") and found.dtype.kind in "biu":  # else an error, or undefined
            return found[found > 0]
        return found

    for dtype in DTYPES:
        compare(name, *[dtype] * arity(name), values=values)


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_signed_and_unsigned_compare_exactly(name):
    def values(dtype):  # with neighbours that are one and the same float64
        return np.append(corners(dtype), np.array([2**53, 2**53 + 1, 2**63 - 2], dtype))

    compare(name, "int64", "uint64", values=values)
    compare(name, "uint64", "int64", values=values)
    a, b = np.int64(2**63 - 1), np.uint64(2**63)
    assert ow.evaluate(getattr(ow, name)(a, b)) == getattr(np, name)(a, b)


@pytest.mark.parametrize("name", ["less", "greater_equal", "maximum"])
def test_complex_numbers_are_ordered_as_in_numpy(name):
    parts = (1.0, 2.0, math.nan)
    numbers = np.array([complex(*pair) for pair in itertools.product(parts, parts)])
    compare(name, "complex128", "complex128", values=lambda _: numbers)


@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_promotion_is_numpys(name):
    for dtypes in itertools.product(DTYPES, repeat=arity(name)):
        inputs = [ow.input(f"x{i}", (1,), dtype) for i, dtype in enumerate(dtypes)]
        try:
            with np.errstate(all="ignore"):
                wanted = getattr(np, name)(*(np.ones(1, dtype) for dtype in dtypes)).dtype
        except TypeError:
            with pytest.raises(TypeError):
                getattr(ow, name)(*inputs)
        else:
            assert getattr(ow, name)(*inputs).dtype == wanted


@pytest.mark.parametrize("alias", ALIASES)
def test_an_alias_means_what_it_does_in_numpy(alias):
    name = getattr(ow, alias).name
    assert getattr(np, name) is getattr(np, alias) or (alias, name) in {
        ("amax", "max"),
        ("amin", "min"),
        ("around", "round"),
    }


def test_integer_powers_wrap_and_refuse_negative_exponents():
    base, power = np.array([3, -3, 2, 0, -1]), np.array([39, 41, 70, 0, 2**40 + 1])
    np.testing.assert_array_equal(run(ow.pow, base, power), base**power)
    with pytest.raises(ValueError, match="pow: integers to negative integer powers"):
        run(ow.pow, base, -power)


@pytest.mark.parametrize("power", [1, 2, 3.0, 4 + 0j])
def test_small_powers_of_complex_numbers(power):
    z = np.complex64([1 + 2j, -3j, 0.5])
    y, slope = derivatives(lambda z: z**power, z)
    np.testing.assert_allclose(y, z**power, rtol=1e-6, strict=True)
    np.testing.assert_allclose(slope, power * z ** (power - 1), rtol=1e-6)


def test_zero_to_a_complex_power():
    assert run(ow.pow, np.complex64(0), np.complex64([1 + 2j, 2.5, 0])).tolist() == [0, 0, 1]


def test_nextafter_for_every_float16():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for y in np.float16([np.inf, -np.inf]):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(run(ow.nextafter, x, y), np.nextafter(x, y))


@pytest.mark.parametrize("op", [ow.maximum, ow.minimum, lambda x, y: ow.clip(x, y, 5)])
def test_nan_passes_in_every_lane_and_the_tail(op):
    holes, ones = np.where(np.eye(37), np.nan, 0).astype("f"), np.ones((37, 37), "f")
    for args in ((holes, ones), (ones, holes)):
        np.testing.assert_array_equal(np.isnan(run(op, *args)), np.eye(37))


def test_clip():
    x = np.float32([-2, 0.5, 3])
    for bounds in ((0, 1), (None, 1), (0, None), (2, 1), (x[::-1], 2.5)):
        got = run(lambda x, bounds=bounds: ow.clip(x, *bounds), x)
        np.testing.assert_array_equal(got, np.clip(x, *bounds), strict=True)
    np.testing.assert_array_equal(run(lambda x: ow.gradients(ow.clip(x, min=0, max=1), x), x), [0, 1, 0])
    small = np.uint8([0, 200])
    np.testing.assert_array_equal(run(lambda x: ow.clip(x, -1, 300), small), small, strict=True)
    with pytest.raises(TypeError, match="each bound once"):
        ow.clip(x, 0, a_min=0)


@pytest.mark.parametrize(
    ("dtype", "decimals"), [("float32", 1), ("float64", -1), ("int32", -1), ("int32", 2)]
)
def test_round_to_decimals(dtype, decimals):
    x = np.array([0.25, -1.35, 15, 25, -1234.56], dtype)
    np.testing.assert_array_equal(run(lambda x: ow.round(x, decimals), x), np.round(x, decimals), strict=True)


@pytest.mark.parametrize(
    ("function", "at", "wanted"),
    [
        pytest.param(lambda x: x**2, 0, [0, 2, 0], id="x**2"),
        pytest.param(lambda x: x**2.0, 0, [0, 2, 0], id="x**2.0"),
        pytest.param(lambda x: x**0, 0, [0, 0], id="x**0"),
        pytest.param(lambda x: x**5, 0, [0, 0, 0, 0, 120, 0], id="x**5"),
        pytest.param(lambda x: x ** ow.Variable(2.0), 0, [0, 2, 0, 0], id="a variable power"),
        pytest.param(lambda x: 0**x, 2, [0, 0], id="0**x"),
        pytest.param(lambda x: ow.where(x < 5, ow.exp(x), 1), 200, [0, 0], id="exp not taken"),
        pytest.param(lambda x: ow.where(x > 0, ow.sqrt(x), 0), 0, [0, 0], id="sqrt not taken"),
        pytest.param(lambda x: ow.maximum(ow.log(x), -5), 0, [0, 0], id="log not the maximum"),
        pytest.param(lambda x: ow.clip(1 / x, -1, 1), 0, [0, 0], id="1 / x clipped"),
        pytest.param(ow.abs, 0, [0, 0], id="abs"),
        pytest.param(lambda x: ow.maximum(x, 0), 0, [0.5, 0], id="a tie"),
        pytest.param(lambda x: ow.hypot(x, 0), 0, [0, 0], id="hypot"),
        pytest.param(lambda x: ow.atan2(x, 0), 0, [0, 0], id="atan2"),
        pytest.param(lambda x: ow.logaddexp(x, 0), 0, [0.5, 0.25], id="logaddexp of equals"),
        pytest.param(lambda x: ow.logaddexp(x, 3e8), 3e8, [0.5, 0.25], id="logaddexp of huge"),
        pytest.param(lambda x: ow.logaddexp(x, -math.inf), 1, [1, 0], id="logaddexp of a mask"),
        pytest.param(lambda x: ow.logaddexp(x, -math.inf), -math.inf, [0.5, 0], id="logaddexp of two masks"),
        pytest.param(ow.expm1, -50, [math.exp(-50)], id="expm1 far left"),
        pytest.param(ow.asinh, 1e30, [1e-30], id="asinh far out"),
        pytest.param(lambda x: ow.floor(x) + ow.round(x) + ow.sign(x) + x // 2, 1.3, [0], id="steps"),
    ],
)
def test_derivatives_at_edges(function, at, wanted):
    np.testing.assert_allclose(derivatives(function, np.float32(at), len(wanted))[1:], wanted, rtol=1e-6)


def test_the_mixed_derivative_of_a_power_at_exponent_zero():
    x, power = ow.input("x", ()), ow.input("power", ())
    mixed = ow.gradients(ow.gradients(x**power, x), power)
    assert ow.evaluate(mixed, {x: 4, power: 0}) == 0.25


@pytest.mark.parametrize(
    "name",
    [
        *"abs sign real imag conj".split(),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in [*ROUNDED, "sqrt", "square"]
            if arity(name) == 1
        ),
    ],
)
def test_complex_gradients_are_not_conjugated(name):
    """The gradient of a real loss is its slope along the real axis, less i times that along the imaginary."""
    z, weight, step = np.array([0.3 + 0.4j, -1.5 + 0.7j, -0.6 - 1.2j, 2 - 0.3j]), 0.7 - 0.2j, 1e-6

    def slope(direction):
        ahead, behind = (getattr(np, name)(z + side * step * direction) for side in (1, -1))
        return np.real(weight * (ahead - behind)) / (2 * step)

    got = run(lambda z: ow.gradients(ow.real(weight * getattr(ow, name)(z)), z), z)
    np.testing.assert_allclose(got, slope(1) - 1j * slope(1j), rtol=1e-7)


@pytest.mark.parametrize("name", ["tan", "tanh"])
def test_complex_tangents_saturate(name):
    z = np.complex64([1000 + 1j, -1000, 1 - 1000j, 0.5 + 0.25j])
    np.testing.assert_allclose(run(getattr(ow, name), z), getattr(np, name)(z), rtol=1e-6)


def test_erf_refuses_complex_numbers():
    with pytest.raises(TypeError, match="erf: is not defined for complex64"):
        ow.erf(1j)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("power", [-2.5, -1.5, -0.5, 1.5, 2.5])
def test_half_integer_powers_at_the_edges(power, dtype):
    limits = np.finfo(dtype)
    x = np.array(
        [0, -0.0, np.inf, -np.inf, np.nan, -2, 0.3, 7e9, limits.max, limits.smallest_subnormal], dtype
    )
    with np.errstate(all="ignore"):
        wanted = np.power(x, np.full_like(x, power))
    np.testing.assert_allclose(ow.jit(lambda x: x**power)(x), wanted, rtol=4 * limits.eps)


def test_one_double_becomes_a_half_before_another_op():
    assert ow.jit(lambda x: ow.tanh(ow.astype(x, "float16")))(np.ones(1)) == np.tanh(np.float16(1))
