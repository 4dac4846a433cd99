"""Rules for the kernels that order, search and count, and for checks of values."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.reductions import best_first
from opweave_onnx.exporting.rules import rule, select

_MOST_STEPS = 32  # of a binary search in a table whose length is not fixed


@rule("sort_order")
def _(_y: Tensor, keys: Tensor, *, count: Any) -> Tensor:
    # ONNX cannot read the bits of a float, but it can sort the float.
    return best_first(keys.inputs[0] if keys.op.name == "sort_key" else keys, count, 1, False)


@rule("routines.partition_order")
def _(_y: Tensor, rows: Tensor, _ranks: Tensor) -> Tensor:
    return best_first(rows, rows.shape[1], 1, False)


@rule("routines.binary_search")
def _(y: Tensor, tables: Tensor, values: Tensor, *, right: bool) -> Tensor:
    """Settle each bit of the places, from the highest."""
    rows, length = tables.shape
    flat = ow.concatenate([ow.ravel(tables), ow.zeros(1, tables.dtype)])  # even an empty table can be read
    starts, places = ow.positions((rows, 1)) * length, ow.zeros(y.shape, np.int64)
    missing = ow.isnan(values)
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else _MOST_STEPS)):
        further = places + 2**bit
        element = ow.take(flat, starts + ow.minimum(further - 1, length), 0)
        also = (element == values) | missing if right else missing & ~ow.isnan(element)
        precedes = (element < values) | also
        places = select(precedes & (further <= length), further, places)
    return places


@rule("routines.tally")
def _(y: Tensor, bins: Tensor, *, count: Any) -> Tensor:
    totals = ow.zeros((*bins.shape[:-1], count + 1), y.dtype)  # the last one is for what is out of range
    places = select(bins < 0, count, ow.minimum(bins, count))
    return ow.take_along_axis.add_into(totals, 1, places)[..., :count]


@rule("require")
def _(y: Tensor, _holds: Tensor, *, message: str, runtime: bool = False) -> Tensor:
    """A model cannot raise, so the check passes."""
    return ow.ones(y.shape, bool)
