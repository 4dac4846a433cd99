"""Powers, exponentials and logarithms."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.comparisons import isinf, where
from opweave_math.dtypes import COMPLEX, INTEGERS, real_floating
from opweave_math.samples import ANY, POSITIVE, sample_like


@ow.elementwise(types=np.exp)
def exp(x: Any) -> Any:
    """`e ** x`."""
    return np.exp(x)


@exp.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * y


@ow.elementwise(types=np.exp2)
def exp2(x: Any) -> Any:
    """`2 ** x`."""
    return np.exp2(x)


@exp2.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * y * math.log(2)


@ow.elementwise(types=np.expm1)
def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near 0."""
    return np.expm1(x)


@ow.scalar_body(expm1.function, dtypes=COMPLEX)
def _(x: Any) -> Any:
    if x.imag == 0:
        return complex(np.expm1(x.real) + 0.0, x.imag)  # the standard wants +0 at either zero
    if math.isinf(x.real) & (not math.isfinite(x.imag)):
        return complex(x.real, math.nan) if x.real > 0 else complex(-1.0, 0.0)
    half = np.sin(0.5 * x.imag)  # Numba's own subtracts 1 from exp(x)
    return complex(np.expm1(x.real) * np.cos(x.imag) - 2 * half * half, np.exp(x.real) * np.sin(x.imag))


@expm1.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * exp(x)  # y + 1 has no digits left where x is far below 0


@ow.elementwise(types=np.log)
def log(x: Any) -> Any:
    """The natural logarithm."""
    return np.log(x)


@log.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / x


@ow.elementwise(types=np.log2)
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    return np.log2(x)


@log2.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / x * math.log2(math.e)


@ow.elementwise(types=np.log10)
def log10(x: Any) -> Any:
    """The logarithm to base 10."""
    return np.log10(x)


@log10.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / x * math.log10(math.e)


@ow.elementwise(types=np.log1p)
def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near 0."""
    return np.log1p(x)


@log1p.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / (1 + x)


@ow.elementwise(types=np.logaddexp)
def logaddexp(x: Any, y: Any) -> Any:
    """`log(exp(x) + exp(y))`, without overflow."""
    gap = 0.0 if x == y else abs(x - y)  # equal infinities have no difference
    return (x if x > y else y) + math.log1p(math.exp(-gap))


@logaddexp.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    # The shares come from the difference: in exp(a - y), large arguments would leave no digits.
    gap = where((a == b) & isinf(a), 0, a - b)
    return dy * exp(-logaddexp(0, -gap)), dy * exp(-logaddexp(0, gap))


@ow.elementwise(types=np.sqrt)
def sqrt(x: Any) -> Any:
    """The square root."""
    return np.sqrt(x)


@sqrt.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return 0.5 * dy / y


@ow.elementwise(types=np.sqrt)
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return 1 / np.sqrt(x)


@ow.scalar_body(rsqrt.function, dtypes=COMPLEX)
def _(x: Any) -> Any:
    return np.reciprocal(np.sqrt(x))  # Numba's operator raises for a complex zero


@rsqrt.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return -0.5 * dy * y * (y * y)


@ow.elementwise(types=np.square)
def square(x: Any) -> Any:
    """`x * x`."""
    return x * x


@square.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (2 * x)


@ow.elementwise(types=np.power)
def pow(x: Any, y: Any) -> Any:
    """`x ** y`. An integer to a negative integer power raises ValueError."""
    return np.power(x, y)


@ow.scalar_body(pow.function, dtypes=INTEGERS)
def _(x: Any, y: Any) -> Any:
    if y < 0:
        raise ValueError("integers to negative integer powers are not allowed; cast to a float first")
    # By squaring, on bits that wrap as NumPy's do. Numba's own goes through floats for large powers.
    one = np.uint64(1)
    result, factor, count = one, np.uint64(x), np.uint64(y)
    while count:
        result *= factor if count & one else one
        factor, count = factor * factor, count >> one
    return result


@ow.scalar_body(pow.function, dtypes=COMPLEX)
def _(x: Any, y: Any) -> Any:
    return x if (x == 0) & (y.real > 0) else np.power(x, y)  # Numba's is NaN there unless y is real


@pow.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, power: Tensor) -> Any:
    # x**0 is constant and 0**p is flat in p, though the formulas would give 0 * inf for them.
    if (known := ow.primitives.uniform_value(power)) is not None:
        lowered = ow.constant(known - 1 if known else 0, power.dtype)
    else:
        lowered = where(power == 0, where(x == 0, 0, power - 1), power - 1)
    return dy * (power * x**lowered), dy * y * log(where(x == 0, 1, x))


@ow.elementwise(types=np.hypot)
def hypot(x: Any, y: Any) -> Any:
    """`sqrt(x * x + y * y)`, without overflow. The gradient at the origin is 0."""
    return np.hypot(x, y)


@hypot.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    return dy * where(y == 0, 0, a / y), dy * where(y == 0, 0, b / y)


@ow.elementwise(types=real_floating)
def erf(x: Any) -> Any:
    """The error function: `2 / sqrt(pi)` times the integral of `exp(-t * t)` from 0 to `x`."""
    return math.erf(x)


@erf.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (2 / math.sqrt(math.pi) * exp(-(x * x)))


@ow.elementwise(types=real_floating)
def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate for large `x`."""
    return math.erfc(x)


@erfc.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (-2 / math.sqrt(math.pi) * exp(-(x * x)))


sample_like(exp, np.exp, ANY)
sample_like(exp2, np.exp2, ANY)
sample_like(expm1, np.expm1, ANY)
sample_like(log, np.log, POSITIVE)
sample_like(log2, np.log2, POSITIVE)
sample_like(log10, np.log10, POSITIVE)
sample_like(log1p, np.log1p, (-0.5, 2.0))
sample_like(logaddexp, np.logaddexp, ANY, ANY)
sample_like(sqrt, np.sqrt, POSITIVE)
sample_like(rsqrt, lambda x: x**-0.5, POSITIVE)
sample_like(square, np.square, ANY)
sample_like(pow, np.power, POSITIVE, ANY)
sample_like(hypot, np.hypot, ANY, POSITIVE)
sample_like(erf, np.vectorize(math.erf), ANY)
sample_like(erfc, np.vectorize(math.erfc), ANY)
