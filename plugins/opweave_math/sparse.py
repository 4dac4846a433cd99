"""Arithmetic on a scatter into zeros that touches only the scattered values.

With these, `w - 0.1 * gradient` for the gradient of a gather is one scatter into `w`, which runs in place.
"""

import math
from typing import Any

import opweave as ow
from opweave import Tensor, primitives
from opweave_math.arithmetic import add, divide, multiply, negative, subtract
from opweave_math.reductions import sum


def _mapped(base: Tensor, terms: list[Tensor], change: Any) -> Tensor:
    for term in terms:
        base = primitives.onto(base, term, change(term.inputs[1]))
    return base


@ow.rewrite(add, subtract)
def add_in_place(y: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """a ± scatter(0, v) -> scatter(a, ±v)"""
    left, right = primitives.sparse_terms(a) if y.op is add else [], primitives.sparse_terms(b)
    if not (left or right) or a.ndim != b.ndim or a.shape != b.shape:  # comparing sizes narrows a range
        return None
    if left and (not right or len(left) < len(right)):
        a, b, left, right = b, a, right, left
    # A base rounds each term on its own, which may cost no more than the base's own terms have.
    if len(right) > max(len(left), 1):
        right = ow.disjoint_terms(b)
    return _mapped(a, right, negative if y.op is subtract else lambda values: values) if right else None


@ow.rewrite(multiply, divide, negative)
def scale_the_values(y: Tensor, *inputs: Tensor) -> Tensor | None:
    """scatter(0, v) * c -> scatter(0, v * c), for a constant that leaves the zeros zero"""
    for position in range(2 if y.op is multiply else 1):
        if (x := inputs[position]).op is not primitives.SCATTER:
            continue
        factors = list(map(primitives.uniform_value, inputs[:position] + inputs[position + 1 :]))
        if x.shape != y.shape or not all(isinstance(c, float) and 0 < abs(c) < math.inf for c in factors):
            continue
        if terms := ow.disjoint_terms(x) if factors else primitives.sparse_terms(x):
            numbers = [ow.constant(c, y.dtype) for c in factors]
            op: Any = y.op
            return _mapped(primitives.filled(y.shape, 0, y.dtype), terms, lambda values: op(values, *numbers))  # noqa: B023
    return None


@ow.rewrite(sum)
def sum_the_places(y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor | None:
    """sum(scatter(0, v)) -> scatter(0, v) with the summed axes left out of each place"""
    terms = primitives.sparse_terms(x)
    if not terms or any(
        len(term.inputs) == 2 or ow.size_hint(term.inputs[1].size) >= ow.size_hint(y.size) for term in terms
    ):
        return None
    summed = ow.normalize_axes(axis, x.ndim)
    kept = primitives.filled([1 if a in summed else size for a, size in enumerate(x.shape)], 0, y.dtype)
    for term in terms:
        kept = primitives.onto(
            kept, term, view=primitives.unbroadcast_places(term.attrs["view"], x.shape, kept.shape)
        )
    return primitives.reshaped(kept, y.shape)
