"""Remainders and common divisors, and the parts of a float."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.elementary import real_float
from opweave_routines.operands import require_integers

_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


@ow.elementwise(types=np.fmod)
def fmod(x1: Any, x2: Any) -> Any:
    """The remainder with the sign of `x1`. For integers, that by 0 is 0."""
    return np.fmod(x1, x2)


@ow.scalar_body(fmod.function, dtypes=_INTEGERS)
def _(x1: Any, x2: Any) -> Any:
    rest = x1 % x2
    return rest - x2 if (rest != 0) & ((x1 < 0) != (x2 < 0)) else rest


@fmod.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    return dy, -(dy * ow.rint((a - y) / b))


@fmod.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([-5.5, 0.5, 7]), np.array(2.0), expect=np.array([-1.5, 0.5, 1]))


def divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """`x1 // x2` and `x1 % x2`."""
    return ow.floor_divide(x1, x2), ow.remainder(x1, x2)


def _size(n: Any) -> Any:
    """`abs(n)`, which for the lowest integer fits only an unsigned one."""
    return np.uint64(-np.int64(n)) if n < 0 else np.uint64(n)


@ow.elementwise(types=np.gcd)
def gcd(x1: Any, x2: Any) -> Any:
    """The greatest common divisor of two integers."""
    a, b = _size(x1), _size(x2)
    while b:
        a, b = b, a % b
    return a


@gcd.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([12, -9, 0]), np.array(6), expect=np.array([6, 3, 6]))


def lcm(x1: Any, x2: Any) -> Tensor:
    """The least common multiple of two integers."""
    return abs(ow.floor_divide(x1, gcd(x1, x2))) * ow.abs(x2)


def modf(x: Any) -> tuple[Tensor, Tensor]:
    """The fraction and the whole part, both with the sign of `x`."""
    x = real_float(x, "modf")
    whole = ow.trunc(x)
    return ow.copysign(0, ow.stop_gradient(x)) - ow.where(ow.isinf(x), 0, whole - x), whole


def _format_of(x: Any) -> tuple[int, int]:
    """The bias of a float's exponent, and the bits of its fraction."""
    return (127, 23) if isinstance(x, np.float32) else (1023, 52)


@ow.elementwise(name="ldexp", types=np.ldexp)
def _ldexp(x1: Any, x2: Any) -> Any:
    """`x1 * 2 ** x2`."""
    # Three factors that each fit the dtype. Only the last can round a result that is not 0.
    bias, digits = _format_of(x1)
    n: Any = np.int64(min(max(x2, 3 - 3 * bias), 3 * bias))
    last = min(max(n, 1 - bias), bias)
    half = (n - last) >> 1
    scaled = x1 * ow.from_bits((half + bias) << digits, x1)
    scaled *= ow.from_bits((n - last - half + bias) << digits, x1)
    return scaled * ow.from_bits((last + bias) << digits, x1)


@_ldexp.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, n: Tensor) -> Any:
    return ldexp(dy, n), None


@_ldexp.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([3.0, -1]), np.array([2, -1]), expect=np.array([12, -0.5]))


def ldexp(x1: Any, x2: Any) -> Tensor:
    """`x1 * 2 ** x2` for an integer `x2`, which is exact unless it leaves the range of the dtype."""
    require_integers(ow.as_tensor(x2), "ldexp: x2")
    return _ldexp(real_float(x1, "ldexp"), ow.as_tensor(x2, np.int64))  # or a Python integer would be a float


@ow.elementwise(
    name="binary_exponent", types=lambda x: (np.frexp.resolve_dtypes((x, None, None))[0], np.int32)
)
def _exponent(x: Any) -> Any:
    """The exponent that `frexp` gives."""
    bias, digits = _format_of(x)
    lifted, lift = (abs(x) * 2.0**64, 64) if abs(x) < 1 else (abs(x), 0)  # out of the subnormal numbers
    return (ow.to_bits(lifted) >> digits) - (bias - 1) - lift if (x != 0) & (abs(x) < math.inf) else 0


@_exponent.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([0.3, -9, 0]), expect=np.array([-1, 4, 0], np.int32))


def frexp(x: Any) -> tuple[Tensor, Tensor]:
    """A mantissa of a size from 0.5 to below 1, and the int32 exponent with which `ldexp` gives `x` again."""
    x = real_float(x, "frexp")
    exponent = _exponent(x)
    return ldexp(x, -exponent), exponent


def spacing(x: Any) -> Tensor:
    """The step from `x` to the next float further from 0."""
    x = ow.stop_gradient(real_float(x, "spacing"))
    return ow.nextafter(x, ow.as_tensor(ow.where(x < 0, -math.inf, math.inf), x.dtype)) - x
