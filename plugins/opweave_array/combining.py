"""Kernels that combine values into rows one after another, for the scatters that neither add nor set.

All take a matrix `x`, a vector of row numbers `ids`, and one row of values for each. The rows of a vector are
its elements. An id out of range is passed over.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.creation import positions, zeros_like
from opweave_array.shapes import ravel, reshape


def _rows_spec(x: Tensor, ids: Tensor, values: Tensor) -> ow.Spec:
    like_x = (values.ndim, values.dtype) == (x.ndim, x.dtype)
    if x.ndim not in (1, 2) or (ids.ndim, ids.dtype) != (1, np.int64) or not like_x:
        raise TypeError("needs a vector or a matrix, a vector of int64, and values like the first's rows")
    ow.same_size(ids.shape[0], values.shape[0], "{} ids do not fit {} rows of values")
    ow.same_size(
        math.prod(x.shape[1:]), math.prod(values.shape[1:]), "rows of {} elements do not fit rows of {}"
    )
    return x.spec


def _as_one_example(x: Tensor, ids: Tensor, *values: Tensor) -> list[Tensor]:
    """The arguments for all examples at once, with the rows of one after those of another."""
    count, rows, *width = x.shape
    moved = ow.where((ids >= 0) & (ids < rows), ids + rows * positions((count, 1)), -1)
    return [
        reshape(x, (count * rows, *width)),
        ravel(moved),
        *(reshape(v, (ids.size, *width)) for v in values),
    ]


@ow.index_map
def rows_or_zeros(x: Operand, ids: Operand) -> Any:
    """For each id that row, or zeros if there is none."""
    return (ids.shape[0], *x.shape[1:]), lambda i, *j: x[ids[i], *j].padded(0)


@rows_or_zeros.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2))
    yield Sample(x, np.array([2, -1, 3]), expect=np.r_[x[2:], np.zeros((2, 2))])


def _copy(source: Any, target: Any) -> None:
    old, new = source.reshape(source.size), target.reshape(source.size)
    for i in range(source.size):
        new[i] = old[i]


def _combining(name: str, combine: Callable[[Any, Any], Any], ufunc: np.ufunc) -> Any:
    def rule(x: Tensor, ids: Tensor, values: Tensor) -> ow.Spec:
        return _rows_spec(x, ids, values)

    rule.__doc__ = f"What `np.{ufunc.__name__}.at(x, ids, values)` leaves in `x`."
    op = ow.op(name=name)(rule)

    @op.cpu
    def _(x: Any, ids: Any, values: Any, out: Any) -> None:
        _copy(x, out)
        for i in range(len(ids)):
            row = np.uint64(ids[i])  # unsigned, so that one test finds an id out of range at either end
            if row < np.uint64(len(x)):
                if x.ndim == 1:
                    out[row] = combine(out[row], values[i])
                else:
                    for j in range(x.shape[1]):
                        out[row, j] = combine(out[row, j], values[i, j])

    @op.batch
    def _(x: Tensor, ids: Tensor, values: Tensor) -> Tensor:
        return reshape(op(*_as_one_example(x, ids, values)), x.shape)

    @op.samples
    def _(rng: np.random.Generator) -> Iterator[Sample]:
        x, values = rng.uniform(0.5, 2, (3, 2)), rng.uniform(0.5, 2, (5, 2))
        ids, expect = np.array([2, 0, 2, 2, -1]), x.copy()
        ufunc.at(expect, ids[:-1], values[:-1])
        yield Sample(x, ids, values, expect=expect)

    return op


multiply_rows = _combining("multiply_rows", lambda a, b: a * b, np.multiply)
divide_rows = _combining("divide_rows", lambda a, b: np.divide(a, b), np.divide)
minimum_rows = _combining("minimum_rows", lambda a, b: np.minimum(a, b), np.minimum)
maximum_rows = _combining("maximum_rows", lambda a, b: np.maximum(a, b), np.maximum)


@minimum_rows.gradient
@maximum_rows.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, ids: Tensor, values: Tensor) -> Any:
    # Ties share the gradient equally, as in `ow.max`.
    kept, chosen = (x == y) | (x != x), (values == rows_or_zeros(y, ids)) | (values != values)
    share = dy / ow.astype(rows_or_zeros.add_into(ow.astype(kept, np.int64), chosen, ids), y.dtype)
    return ow.Masked(share, kept), None, ow.Masked(rows_or_zeros(share, ids), chosen)


@divide_rows.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, ids: Tensor, values: Tensor) -> Any:
    used = ((ids >= 0) & (ids < x.shape[0])).reshape(ids.size, *[1] * (x.ndim - 1))
    return divide_rows(dy, ids, values), None, ow.Masked(-rows_or_zeros(dy * y, ids) / values, used)


@multiply_rows.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, ids: Tensor, values: Tensor) -> Any:
    # Each factor's gradient is the product of all the others. Dividing it out would fail at zeros.
    _, before = affine_steps(x, ids, values, zeros_like(values))
    dx, after = affine_steps(dy, ids, values, zeros_like(values), reverse=True)
    return dx, None, before * after


@ow.op
def affine_steps(
    x: Tensor, ids: Tensor, factors: Tensor, terms: Tensor, *, reverse: bool = False
) -> tuple[ow.Spec, ow.Spec]:
    """`x` after the steps `x[id] = factor * x[id] + term`, and the row that each step found."""
    _rows_spec(x, ids, terms)
    return _rows_spec(x, ids, factors), factors.spec


@affine_steps.cpu
def _(x: Any, ids: Any, factors: Any, terms: Any, out: Any, found: Any, *, reverse: bool) -> None:
    _copy(x, out)
    for step in range(len(ids)):
        i = np.uint64(len(ids) - 1 - step if reverse else step)
        row = np.uint64(ids[i])
        inside = row < np.uint64(len(x))
        if x.ndim == 1:
            found[i] = 0
            if inside:
                found[i], out[row] = out[row], factors[i] * out[row] + terms[i]
        elif inside:
            for j in range(x.shape[1]):
                found[i, j], out[row, j] = out[row, j], factors[i, j] * out[row, j] + terms[i, j]
        else:
            for j in range(x.shape[1]):
                found[i, j] = 0


@affine_steps.gradient
def _(dys: Any, ys: Any, _x: Tensor, ids: Tensor, factors: Tensor, _terms: Tensor, *, reverse: bool) -> Any:
    dx, after = affine_steps(dys[0], ids, factors, dys[1], not reverse)
    return dx, None, after * ys[1], after


@affine_steps.batch
def _(x: Tensor, ids: Tensor, factors: Tensor, terms: Tensor, *, reverse: bool) -> tuple[Tensor, Tensor]:
    out, found = affine_steps(*_as_one_example(x, ids, factors, terms), reverse)
    return reshape(out, x.shape), reshape(found, factors.shape)


@affine_steps.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    x, factors, terms = np.array([[2.0], [7]]), np.array([[3.0], [5], [0]]), np.array([[1.0], [1], [4]])
    expect = np.array([[4.0], [7]]), np.array([[2.0], [0], [7]])
    yield Sample(x, np.array([0, 2, 0]), factors, terms, expect=expect)
