"""Matrix products and their kin."""

import operator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Tensor
from opweave_math.conversions import astype, conj
from opweave_math.samples import ANY, draw


def _batch_index(operand: Operand, index: tuple[Any, ...]) -> list[Any]:
    sizes = operand.shape[:-2]
    return [0 if size == 1 else i for size, i in zip(sizes, index[len(index) - len(sizes) :], strict=True)]


@ow.contraction
def matmul(a: Operand, b: Operand) -> Any:
    """NumPy's `@`: leading axes broadcast, and a vector is one row on the left, one column on the right."""
    if not a.ndim or not b.ndim:
        raise ValueError("a scalar has no matrix product; multiply with *")
    depth = ow.same_size(a.shape[-1], b.shape[-min(b.ndim, 2)], "a has {} columns but b has {} rows")
    batch = ow.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()

    def term(*index: Any) -> Any:
        outer, (*rest, k) = index[: len(batch)], index[len(batch) :]
        return (
            a[*_batch_index(a, outer), *rest[: len(rows)], k]
            * b[*_batch_index(b, outer), k, *rest[len(rows) :]]
        )

    return (*batch, *rows, *columns), (depth,), term


def _paired_axes(axes: Any, a: Operand, b: Operand) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if not isinstance(axes, tuple):
        if not 0 <= operator.index(axes) <= min(a.ndim, b.ndim):
            raise ValueError(f"cannot sum over {axes} axes")
        return tuple(range(a.ndim - axes, a.ndim)), tuple(range(axes))
    if len(axes) != 2:
        raise ValueError(f"axes must be a count, or the axes of a and those of b, not {axes}")
    left, right = ow.normalize_axes(axes[0], a.ndim), ow.normalize_axes(axes[1], b.ndim)
    if len(left) != len(right):
        raise ValueError(f"the axes {axes} must name as many of a as of b")
    return left, right


@ow.contraction
def tensordot(a: Operand, b: Operand, *, axes: Any = 2) -> Any:
    """Sums products over the last `axes` of `a` and the first of `b`, or over two lists of axes."""
    left, right = _paired_axes(axes, a, b)
    summed = [
        ow.same_size(a.shape[i], b.shape[j], f"axis {i} of a has size {{}} but axis {j} of b has {{}}")
        for i, j in zip(left, right, strict=True)
    ]
    shape = [
        n for x, paired in ((a, left), (b, right)) for axis, n in enumerate(x.shape) if axis not in paired
    ]

    def term(*index: Any) -> Any:
        kept, shared = iter(index), index[len(shape) :]
        first, second = (
            x[[shared[paired.index(axis)] if axis in paired else next(kept) for axis in range(x.ndim)]]
            for x, paired in ((a, left), (b, right))
        )
        return first * second

    return shape, summed, term


@ow.composite
def dot(a: Tensor, b: Tensor) -> Tensor:
    """Sums products over the last axis of `a` and the last but one (or only one) of `b`. Scalars multiply."""
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


@ow.composite
def outer(a: Tensor, b: Tensor) -> Tensor:
    """The matrix of each element of `a` times each of `b`."""
    return ow.reshape(a, (a.size, 1)) * ow.reshape(b, (b.size,))


def _conjugated(x: Tensor) -> Tensor:
    return conj(x) if ow.dtypes.is_complex(x.dtype) else x


@ow.composite
def vecdot(x1: Tensor, x2: Tensor, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along one axis of each. The other axes broadcast."""
    dtype = np.result_type(x1.dtype, x2.dtype)
    a, b = (astype(ow.moveaxis(x, axis, -1), ow.dtypes.computed_as(dtype)) for x in (x1, x2))
    ow.same_size(a.shape[-1], b.shape[-1], "vectors of {} elements do not fit vectors of {}")
    return astype(ow.sum(_conjugated(a) * b, -1), dtype)


def _require_ranks(name: str, matrices: Tensor, vectors: Tensor) -> None:
    if matrices.ndim < 2 or vectors.ndim < 1:
        raise ow.ShapeError(f"{name}: needs matrices and vectors, not {matrices.shape} and {vectors.shape}")


def matvec(x1: Any, x2: Any) -> Tensor:
    """Each matrix of `x1` times its vector of `x2`. The leading axes broadcast."""
    matrices, vectors = ow.as_tensors([x1, x2])
    _require_ranks("matvec", matrices, vectors)
    return matmul(matrices, vectors[..., None])[..., 0]


def vecmat(x1: Any, x2: Any) -> Tensor:
    """Each vector of `conj(x1)` times its matrix of `x2`. The leading axes broadcast."""
    vectors, matrices = ow.as_tensors([x1, x2])
    _require_ranks("vecmat", matrices, vectors)
    return matmul(_conjugated(vectors)[..., None, :], matrices)[..., 0, :]


def _sample(
    op: ow.Op, reference: Any, *shapes: tuple[tuple[int, ...], tuple[int, ...]], **attrs: Any
) -> None:
    @op.samples
    def _(rng: np.random.Generator) -> Any:
        for pair in shapes:
            a, b = (draw(rng, ANY, shape) for shape in pair)
            yield ow.Sample(a, b, expect=reference(a, b, **attrs), **attrs)


_sample(matmul, np.matmul, ((2, 1, 3, 5), (3, 5, 7)), ((5,), (5, 3)))
_sample(tensordot, np.tensordot, ((3, 2, 5), (5, 7, 3)), axes=((0, -1), (2, 0)))
_sample(dot, np.dot, ((3, 5), (2, 5, 7)))
_sample(vecdot, np.vecdot, ((5, 3), (5, 1)), axis=0)
_sample(outer, np.outer, ((2, 3), (5,)))
