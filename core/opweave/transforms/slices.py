"""A gradient that is zero outside a few rows, as those rows."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from opweave.compiler.rules import apply_rules
from opweave.errors import UnknownSizeError
from opweave.graph import indices
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import POSITIONS, View, filled, onto, reshaped, sparse_terms, view_over
from opweave.ir.program import Program
from opweave.kinds.composite import Composite
from opweave.kinds.op import Attrs, Inputs
from opweave.registry import core_ops


class IndexedSlices(NamedTuple):
    """`values[i]` belongs to row `indices[i]` of a tensor of `dense_shape`. Repeated rows add up."""

    indices: Tensor
    values: Tensor
    dense_shape: Any

    @staticmethod
    def of(gradient: Tensor) -> IndexedSlices:
        """The rows that a gradient touches, without computing the rest. Of a dense gradient, all rows."""
        if gradient.shape == ():
            raise ValueError(f"IndexedSlices: {gradient!r} has no rows")
        rows, values = indexed_slices(gradient)
        return IndexedSlices(rows, values, gradient.shape)


class _TakesApart(Composite):
    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        """Its body reads what its argument is computed from, which is no capture."""
        return self._run(inputs, attrs)


@_TakesApart
def indexed_slices(gradient: Tensor) -> tuple[Tensor, Tensor]:
    if gradient.info.written is None and gradient.inputs:
        raise UnknownSizeError  # which rows there are shows only in a plan
    (simple,) = apply_rules(Program((), (gradient,))).outputs if gradient.inputs else (gradient,)
    terms = sparse_terms(simple)
    if not terms:
        return core_ops.positions(gradient.shape[:1]), gradient
    rows, values = zip(*map(_rows_of, terms), strict=True)
    return core_ops.concatenate(list(rows)), core_ops.concatenate(list(values))


@indexed_slices.shape
def _(gradient: Tensor) -> tuple[Spec, Spec]:
    return Spec((None,), np.int64), Spec(gradient.shape and (None, *gradient.shape[1:]), gradient.dtype)


def _rows_of(term: Tensor) -> tuple[Tensor, Tensor]:
    view, width = term.attrs["view"], math.prod(term.shape[1:])
    row = view.offset // width
    axes = sorted(row.axes)
    count = math.prod(axis.extent for axis in axes)
    # A place that the guard rules out may name any row: it gets a valid one, and zeros.
    shape, valid, _ = view_over(
        axes, indices.minimum(indices.maximum(row, indices.ZERO), indices.number(term.shape[0] - 1))
    )
    rows = POSITIONS.apply(term.inputs[2:], {"shape": shape, "index": valid, "check": None})
    compact = View(view.shape, indices.offset_along(axes) * width + view.offset % width, view.guard)
    return reshaped(rows, (count,)), onto(filled((count, *term.shape[1:]), 0, term.dtype), term, view=compact)
