"""The bits of a number, read as another dtype."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor

_HALF_SPACING = 2.0**-24  # of the subnormal float16


@ow.elementwise(name="float_to_bits", types=lambda x: ("f8", "i8") if x.itemsize >= 8 else ("f4", "i4"))
def _to_bits(x: Any) -> Any:
    """The bits of a float32 or a float64, as a signed integer."""
    return ow.to_bits(x)


@ow.elementwise(name="float32_from_bits", types=lambda _: (np.int32, np.float32))
def _single_from_bits(bits: Any) -> Any:
    """The float32 that has the bits of an int32."""
    return ow.from_bits(bits, np.float32(0))


@ow.elementwise(name="float64_from_bits", types=lambda _: (np.int64, np.float64))
def _double_from_bits(bits: Any) -> Any:
    """The float64 that has the bits of an int64."""
    return ow.from_bits(bits, np.float64(0))


def _bits_of(x: Tensor) -> Tensor:
    """Return the bits of a float, as a signed integer of its width."""
    if not ow.dtypes.is_half(x.dtype):
        return _to_bits(x)
    single = ow.astype(x, np.float32)  # kernels see a float of 16 bits only as such
    bits, size = _to_bits(single), ow.abs(single)
    if x.dtype == ow.dtypes.BFLOAT16:
        return ow.astype(bits >> 16, np.int16)
    normal = ow.minimum(((bits >> 23) & 0xFF) - 112, 31) << 10 | (bits >> 13) & 0x3FF
    subnormal = ow.astype(ow.where(size < 2.0**-14, size, 0) / _HALF_SPACING, np.int32)
    return ow.astype(ow.where(size < 2.0**-14, subnormal, normal) | (bits >> 16) & 0x8000, np.int16)


def _float_of(bits: Tensor, dtype: np.dtype) -> Tensor:
    """Return the float that has the bits and the width of an integer."""
    if bits.dtype.itemsize > 2:
        return _single_from_bits(bits) if bits.dtype.itemsize == 4 else _double_from_bits(bits)
    wide = ow.astype(bits, np.int32)
    if dtype == ow.dtypes.BFLOAT16:
        return ow.astype(_single_from_bits(wide << 16), dtype)
    exponent, mantissa = (wide >> 10) & 31, wide & 0x3FF
    normal = ow.where(exponent == 31, 0xFF, exponent + 112) << 23 | mantissa << 13
    subnormal = _to_bits(ow.astype(mantissa, np.float32) * _HALF_SPACING)
    sign = (wide & 0x8000) << 16
    return ow.astype(_single_from_bits(ow.where(exponent == 0, subnormal, normal) | sign), np.float16)


def bitcast(x: Any, dtype: Any) -> Tensor:
    """The bits of each integer or float as another such dtype of the same width, like NumPy's `x.view`."""
    x, dtype = ow.as_tensor(x), ow.as_dtype(dtype)
    are_real = all(ow.dtypes.is_integer(each) or ow.dtypes.is_float(each) for each in (x.dtype, dtype))
    if x.dtype.itemsize != dtype.itemsize or not are_real:
        raise TypeError(f"bitcast: needs integers or floats of one width, not {x.dtype} and {dtype}")
    if x.dtype == dtype:
        return ow.stop_gradient(x)
    bits = _bits_of(x) if ow.dtypes.is_float(x.dtype) else x
    return _float_of(bits, dtype) if ow.dtypes.is_float(dtype) else ow.astype(bits, dtype)


@_to_bits.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=7)
    yield Sample(x, expect=x.view(np.int64))


@_single_from_bits.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=7).astype(np.float32)
    yield Sample(x.view(np.int32), expect=x)


@_double_from_bits.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=7)
    yield Sample(x.view(np.int64), expect=x)


_to_bits.check_only(float32=False)  # it gives the bits
