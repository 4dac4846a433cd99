"""exp, sin, erf and their kin stay within 4 ulp over the whole range of each dtype, and vectorise."""

import itertools
import math
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special
from oracles import run

import opweave as ow
from opweave.scalar.functions import ScalarFunctions
from opweave_cpu.codegen import scalar_ir, scalar_reader
from opweave_math.bodies import coefficients

UNARY = """exp exp2 expm1 log log2 log10 log1p sinh cosh tanh arcsinh arccosh arctanh sin cos tan
    arcsin arccos arctan erf erfc""".split()
BINARY = ["arctan2", "hypot", "power", "remainder"]
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def exact(name, *args):
    wider = np.float64 if args[0].dtype == np.float32 else np.longdouble
    if name not in ("erf", "erfc"):
        return getattr(np, name)(*(x.astype(wider) for x in args))
    values = getattr(scipy.special, name)(args[0].astype(np.float64)).astype(wider)
    if wider is np.longdouble:
        with mpmath.workdps(25):
            inside = (abs(args[0]) < 30) & (args[0] != 0)
            values[inside] = [wider(str(getattr(mpmath, name)(x))) for x in args[0][inside].tolist()]
    return values


def worst_ulp(name, args, got):
    """Where the rounded result is not finite `got` must equal it, and elsewhere have its sign."""
    with np.errstate(all="ignore"):
        wanted = exact(name, *args)
        rounded = wanted.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    spacing = np.spacing(np.minimum(abs(rounded[finite]), np.nextafter(np.finfo(got.dtype).max, 0)))
    return (abs(got[finite] - wanted[finite]) / spacing).max(initial=0)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, 0.5, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


def spread(rng, dtype, count):
    """Any bits, every scale up to where exp underflows, and neighbours of 1 and of multiples of pi / 2."""
    reach = 5 - np.log(np.finfo(dtype).smallest_subnormal)
    sizes = [
        np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype),
        *(rng.uniform(0, high, count) for high in (1, 2, 6, 30, reach)),
        2 ** rng.uniform(-60, 30, count),
        1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-54, 0, count),
        np.rint(2 ** rng.uniform(0, 28, count)) * np.pi / 2,
    ]
    with np.errstate(invalid="ignore"):
        return np.concatenate(sizes, dtype=dtype) * rng.choice([-1, 1], 9 * count).astype(dtype)


@both_dtypes
@pytest.mark.parametrize("name", UNARY)
def test_within_four_ulp(name, dtype, rng):
    count = 500 if name.startswith("erf") and dtype == "float64" else 20_000
    x = np.concatenate([edges(dtype), spread(rng, dtype, count)])
    assert worst_ulp(name, [x], run(getattr(ow, name), x)) <= 4


@both_dtypes
@pytest.mark.parametrize("name", BINARY)
def test_two_arguments_within_four_ulp(name, dtype, rng):
    corners = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    x, y = (rng.permutation(spread(rng, dtype, 10_000)) for _ in range(2))
    with np.errstate(invalid="ignore"):
        args = np.concatenate([corners, [x, y], [x, np.rint(y)]], axis=1)
    assert worst_ulp(name, args, run(getattr(ow, name), *args)) <= (0.5 if name == "remainder" else 4)


def test_a_float64_power_is_within_one_ulp_however_far_it_is_from_one(rng):
    x = abs(spread(rng, "float64", 20_000))
    with np.errstate(all="ignore"):
        y = rng.uniform(-750, 715, x.size) / np.log(x)
    assert worst_ulp("power", [x, y], run(ow.power, x, y)) < 1


def test_float64_powers_that_can_be_exact_are():
    pairs = [(b, n) for b in range(2, 3000) for n in range(1, 54) if b**n < 2**53]
    bases, powers, wanted = np.array([(b, n, b**n) for b, n in pairs], float).T
    np.testing.assert_array_equal(run(ow.power, bases, powers), wanted)
    np.testing.assert_array_equal(run(ow.power, bases**2, powers / 2), wanted)
    n = np.arange(-1080.0, 1024)
    np.testing.assert_array_equal(run(ow.power, np.full_like(n, 2), n), np.ldexp(1.0, n.astype(int)))


@both_dtypes
def test_remainders_are_exact_next_to_whole_quotients(dtype, rng):
    y = rng.permutation(spread(rng, dtype, 10_000))
    with np.errstate(all="ignore"):
        x = (np.rint(2 ** rng.uniform(0, 56, y.size)) * y).astype(dtype)
        x = np.nextafter(x, x * rng.choice([0, 1, 2], y.size).astype(dtype))
        np.testing.assert_array_equal(run(ow.fmod, x, y), np.fmod(x, y))
        np.testing.assert_array_equal(run(ow.remainder, x, y), x % y)


@both_dtypes
def test_results_that_can_be_exact_are(dtype):
    n = np.arange(-10, 11).astype(dtype)
    tens = np.array([10**i for i in range(11)], dtype)
    np.testing.assert_array_equal(run(ow.exp2, n), 2**n)
    np.testing.assert_array_equal(run(ow.log2, 2**n), n)
    np.testing.assert_array_equal(run(ow.log10, tens), n[10:])
    np.testing.assert_array_equal(run(ow.pow, np.full(11, 10, dtype), n[10:]), tens)
    for op in (ow.exp, ow.cos, ow.cosh, ow.erfc):
        np.testing.assert_array_equal(run(op, np.zeros(21, dtype)), 1)


@both_dtypes
def test_bounded_functions_keep_their_bounds(dtype, rng):
    x = np.concatenate([rng.uniform(-40, 40, 100_000), rng.normal(np.pi / 2, 1e-3, 10_000)], dtype=dtype)
    for op in (ow.sin, ow.cos, ow.tanh, ow.erf):
        assert abs(run(op, x)).max() <= 1


@both_dtypes
@pytest.mark.parametrize("name", [*UNARY, *BINARY, "logaddexp", "sqrt", "rsqrt", "rint"])
def test_vectorises_in_its_own_dtype(name, dtype):
    op, dtype = getattr(ow, name), np.dtype(dtype)
    ow.evaluate(ow.constant(1.0) + 1)  # the first compile registers the bodies
    compiled = ScalarFunctions().get(name, op.function, dtype, (dtype,) * len(op.parameters.tensors))
    body = scalar_reader.read(compiled.source, compiled.name)
    library = {i.callee for i in body.instructions if isinstance(i, scalar_ir.LibraryCall)}
    if name in ("sin", "cos", "tan", "remainder"):  # for huge arguments, behind a branch
        assert len(library) == 1
        assert all(i.guard for i in body.blocks[0].instructions if isinstance(i, scalar_ir.LibraryCall))
    else:
        assert not library
    if dtype == np.float32 and name not in ("power", "remainder"):
        assert "double" not in {i.result.type for i in body.instructions if hasattr(i, "result")}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNARY)
def test_every_seventh_float32(name):
    x = ow.input("x", (None,))
    function, step = ow.compile([x], getattr(ow, name)(x)), 7 * 2**20
    low, high = np.array([2**-14, 2**15], np.float32).view(np.int32)
    for start, sign in itertools.product(range(low, high, step), (1, -1)):
        values = sign * np.arange(start, start + step, 7, dtype=np.int32).view(np.float32)
        assert worst_ulp(name, [values], function(values)) <= 4


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="sse4 is a level of x86")
@pytest.mark.exhaustive
def test_as_accurate_without_a_fused_multiply_add():
    tests = "ulp or exact or bounds or seventh"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "", "-k", tests]
    done = subprocess.run(
        command, env={**os.environ, "OPWEAVE_CPU": "sse4"}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_the_coefficients_are_what_the_fit_gives():
    fit = runpy.run_path(str(Path(__file__).with_name("fit_coefficients.py")))
    assert fit["source"]() == Path(coefficients.__file__).read_text(encoding="utf-8")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_fmod_in_a_scalar_function(dtype):
    wrapped = ow.elementwise(lambda x, y: math.fmod(x, y), name="wrapped")
    x = np.array([7.5, -7.5, 1e20], dtype)
    np.testing.assert_array_equal(ow.evaluate(wrapped(x, 2.25)), np.fmod(x, 2.25), strict=True)
