"""Rounding to the levels of a narrow integer. The gradient passes straight through."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import chosen, integer, like_first, raw_op

_RANGE = np.array(-1.0), np.array(0.5)


def _in_quarters(x: np.ndarray) -> np.ndarray:
    return np.round(x.clip(-1, 0.75) * 4) / 4


@raw_op(lambda x: Sample(x, True, 3, True, -1.0, 0.5, expect=_in_quarters(x)))
def QuantizeAndDequantize(
    input: Tensor,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    input_min: float = 0,
    input_max: float = 0,
) -> Tensor:
    """`QuantizeAndDequantizeV2` with the range as float32 attributes."""
    ends = [np.array(end, np.float32) if range_given else None for end in (input_min, input_max)]
    return ow.quantize_and_dequantize(input, *ends, num_bits, signed_input)


@raw_op(lambda x: Sample(x, *_RANGE, num_bits=3, range_given=True, expect=_in_quarters(x)))
def QuantizeAndDequantizeV2(
    input: Tensor,
    input_min: Tensor,
    input_max: Tensor,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    """Rounds to `num_bits` over the range given, or the input's own. `axis=-1` means one range for all."""
    ends = (input_min, input_max) if range_given else (None, None)
    rounding = chosen(round_mode, "round_mode", {"HALF_TO_EVEN": "half to even", "HALF_UP": "half up"})
    along = None if integer(axis, "axis") == -1 else axis
    return ow.quantize_and_dequantize(input, *ends, num_bits, signed_input, narrow_range, rounding, along)


@raw_op(lambda x: Sample(x, *_RANGE, num_bits=3, expect=_in_quarters(x)))
def QuantizeAndDequantizeV3(
    input: Tensor,
    input_min: Tensor,
    input_max: Tensor,
    num_bits: Any,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    """`QuantizeAndDequantizeV2`, whose range is given by default."""
    options = signed_input, num_bits, range_given, "HALF_TO_EVEN", narrow_range, axis
    return QuantizeAndDequantizeV2(input, input_min, input_max, *options)


QuantizeAndDequantize.shape(like_first)
QuantizeAndDequantizeV2.shape(like_first)


for _op in (QuantizeAndDequantize, QuantizeAndDequantizeV2, QuantizeAndDequantizeV3):
    _op.check_only(order=0)  # the gradient passes straight through
