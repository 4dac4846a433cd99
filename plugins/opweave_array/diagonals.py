"""Diagonals and bands of matrices. Diagonal `k` holds the elements `[i, i + k]`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array import passing
from opweave_array.creation import ones, zeros
from opweave_array.devices import placed_on
from opweave_array.shapes import broadcast_to


@ow.size_function
def _diagonal_length(rows: int, columns: int, offset: int) -> int:
    return max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)


@ow.index_map
def diagonal(a: Operand, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """One diagonal of the matrices that two axes span, along a new last axis."""
    axes = ow.normalize_axes((axis1, axis2), a.ndim)
    others = [k for k in range(a.ndim) if k not in axes]
    rows, columns = (a.shape[k] for k in axes)
    length = (
        rows if rows == columns and offset == 0 else ow.size_from(_diagonal_length, rows, columns, offset)
    )

    def element(*index: Any) -> Any:
        *batch, i = index
        source = dict(zip((*others, *axes), (*batch, i - min(offset, 0), i + max(offset, 0)), strict=True))
        return a[[source[k] for k in range(a.ndim)]]

    return (*(a.shape[k] for k in others), length), element


@diagonal.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2, 5))
    yield Sample(x, offset=-1, axis1=2, axis2=0, expect=np.diagonal(x, -1, 2, 0))


@ow.composite
def trace(a: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a `diagonal`."""
    return ow.sum(diagonal(a, offset, axis1, axis2), -1)


@trace.variant
def _(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, *, dtype: Any = None) -> Tensor:
    return ow.sum(diagonal(ow.as_tensor(a, dtype), offset, axis1, axis2), -1, dtype=dtype)


@trace.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, offset=1, expect=np.asarray(np.trace(x, 1)))


@ow.composite(moves=True)
def set_diagonal(a: Tensor, values: Tensor, *, offset: int = 0) -> Tensor:
    """`a` with `values` on one diagonal of its last two axes."""
    return diagonal.set_into(a, values, offset, -2, -1)


@set_diagonal.shape
def _(a: Tensor, _values: Tensor, *, offset: Any) -> ow.Spec:
    return a.spec


@set_diagonal.gradient
def _(dy: Tensor, _y: Tensor, _a: Tensor, _values: Tensor, *, offset: int) -> tuple[Tensor, Tensor]:
    return set_diagonal(dy, 0, offset), diagonal(dy, offset, -2, -1)


@set_diagonal.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, values = rng.normal(size=(2, 3, 5)), rng.normal(size=(2, 3))
    yield Sample(x, values, expect=np.where(np.eye(3, 5), values[..., None], x))


@ow.composite
def diag_embed(v: Tensor, *, offset: int = 0) -> Tensor:
    """For each vector along the last axis, a square matrix of zeros with it on one diagonal."""
    if not v.ndim:
        raise ValueError("needs at least one axis")
    size = v.shape[-1] + ow.size_from(abs, offset)
    return set_diagonal(zeros((*v.shape[:-1], size, size), v.dtype), v, offset)


@diag_embed.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 3))
    yield Sample(x, offset=-1, expect=np.stack([np.diag(row, -1) for row in x]))


@ow.composite
def diag(v: Tensor, *, k: int = 0) -> Tensor:
    """Of a vector, the matrix with it on diagonal `k`; of a matrix, that diagonal."""
    if v.ndim not in (1, 2):
        raise ValueError("needs a vector or a matrix")
    return diag_embed(v, k) if v.ndim == 1 else diagonal(v, k)


@diag.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for x in (rng.normal(size=3), rng.normal(size=(3, 5))):
        yield Sample(x, k=1, expect=np.diag(x, 1))


@ow.index_map
def band_part(m: Operand, *, lowest: int | None = None, highest: int | None = None) -> Any:
    """Zeroes all but the diagonals `lowest` to `highest` of the last two axes. None is no limit."""
    if m.ndim < 2:
        raise ValueError("needs at least two axes")

    def element(*index: Any) -> Any:
        k, reach = index[-1] - index[-2], max(m.shape[-2:])
        # A limit near the end of int64 would overflow in the comparison.
        low, high = (n and min(max(n, -reach), reach) for n in (lowest, highest))
        return m[index].where(low is None or k >= low).where(high is None or k <= high)

    return m.shape, element


@band_part.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 5, 7))
    yield Sample(x, lowest=-1, highest=2, expect=np.tril(np.triu(x, -1), 2))


def _as_matrices(m: Tensor) -> Tensor:
    return broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


@ow.composite
def tril(m: Tensor, *, k: int = 0) -> Tensor:
    """`m` with zeros above diagonal `k` of its last two axes."""
    return band_part(_as_matrices(m), None, k)


@tril.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, k=1, expect=np.tril(x, 1))


@ow.composite
def triu(m: Tensor, *, k: int = 0) -> Tensor:
    """`m` with zeros below diagonal `k` of its last two axes."""
    return band_part(_as_matrices(m), k, None)


@triu.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, k=-1, expect=np.triu(x, -1))


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, *, device: str | None = None) -> Tensor:  # noqa: N803 (NumPy's names)
    """An `N` by `M` matrix of zeros with ones on diagonal `k`; float32 by default."""
    with placed_on(device):
        return band_part(ones((N, N if M is None else M), dtype), k, k)


def identity(n: Any, dtype: Any = None) -> Tensor:
    """For a size `n`, the `n` by `n` identity matrix; float32 by default. Any other tensor is passed on."""
    x = ow.as_tensor(n)
    whole = x.shape == () and ow.dtypes.is_integer(x.dtype)
    if whole and not isinstance(n, Tensor):
        return eye(n, dtype=dtype)
    if whole or dtype is not None or isinstance(n, int | float | complex):
        raise TypeError(
            f"identity: needs an integer size, or else only a tensor that could be no size, not {n!r}; "
            "ow.eye(n) makes a matrix whose size is a tensor, and x.named(name) passes any tensor on"
        )
    return passing.identity(x)
