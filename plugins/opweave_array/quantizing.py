"""Rounding to the levels of a narrow integer, in floating point, for training that is aware of it."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_array.checks import required
from opweave_array.shapes import replaced, reshape


def _levels(num_bits: Any, signed: bool, narrow_range: bool) -> tuple[float, float]:
    if not 0 < operator.index(num_bits) < 63 - signed:
        raise ValueError(f"num_bits must lie between 1 and {62 - signed}, not {num_bits}")
    count = 2.0 ** (num_bits - signed)
    return (narrow_range - count if signed else 0.0), count - 1


def _range(x: Tensor, low: Tensor | None, high: Tensor | None, axis: int | None) -> tuple[Tensor, Tensor]:
    """The range's ends, in shapes that broadcast against `x`."""
    if low is None and high is None:
        others = None if axis is None else replaced(range(x.ndim), axis)
        return ow.min(x, others, keepdims=True), ow.max(x, others, keepdims=True)
    if low is None or high is None:
        raise ValueError("needs both ends of the range, or neither")
    shape = () if axis is None else replaced((1,) * x.ndim, axis, x.shape[axis])
    low, high = (reshape(ow.astype(end, x.dtype), shape) for end in (low, high))
    return required(low, low <= high, "quantize_and_dequantize: the range ends below its start"), high


@ow.composite
def quantize_and_dequantize(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    num_bits: int = 8,
    signed: bool = True,
    narrow_range: bool = False,
    rounding: str = "half to even",
    axis: int | None = None,
) -> Tensor:
    """Rounds to the multiples of the finest step with which `num_bits` cover `low` to `high`, and clips.

    The range is that of `x` by default, and with `axis` there is one for each place along it. `narrow_range`
    leaves out the lowest signed level. `rounding` may be "half up". The gradient passes straight through.
    """
    if not ow.dtypes.is_float(x.dtype):
        raise TypeError(f"x must hold floats, not {x.dtype}")
    if rounding not in ("half to even", "half up"):
        raise ValueError(f"rounding must be 'half to even' or 'half up', not {rounding!r}")
    first, last = _levels(num_bits, signed, narrow_range)
    clips = low is not None
    if not clips and not x.size:
        return x
    wide = ow.astype(x, np.promote_types(x.dtype, np.float32))
    low, high = _range(wide, low, high, None if axis is None else ow.normalize_axis(axis, x.ndim))
    largest = float(np.finfo(wide.dtype).max)
    by_low = ow.where(first * low > 0, first / low, largest)
    by_high = ow.where(last * high > 0, last / high, largest)
    from_low = by_low < by_high
    step = ow.where(from_low, low / first, high / last)
    if clips:
        wide = ow.maximum(
            ow.minimum(wide, ow.where(from_low, last * step, high)), ow.where(from_low, low, first * step)
        )
    scaled = wide * ow.minimum(by_low, by_high)
    return ow.astype((ow.floor(scaled + 0.5) if rounding == "half up" else ow.round(scaled)) * step, x.dtype)


@quantize_and_dequantize.shape
def _(x: Tensor, _low: Any, _high: Any, **_attrs: Any) -> ow.Spec:
    return x.spec


@quantize_and_dequantize.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, _low: Any, _high: Any, **_attrs: Any) -> Any:
    return dy, None, None


@quantize_and_dequantize.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 7))
    yield Sample(x, np.array(-1.0), np.array(0.5), num_bits=3, expect=np.round(x.clip(-1, 0.75) * 4) / 4)


quantize_and_dequantize.check_only(order=0)  # its gradient passes straight through
