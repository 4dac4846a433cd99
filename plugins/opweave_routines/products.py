"""Inner, Kronecker and cross products."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import operand


def inner(a: Any, b: Any, /) -> Tensor:
    """Sums products over the last axis of both. Scalars multiply."""
    a, b = operand(a), operand(b)
    return ow.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(a: Any, b: Any, /) -> Tensor:
    """The sum of `conj(a) * b` over all elements of both, flattened."""
    a = ow.ravel(a)
    return ow.matmul(ow.conj(a) if ow.dtypes.is_complex(a.dtype) else a, ow.ravel(b))


def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product: blocks of `b`, each times one element of `a`."""
    a, b = operand(a), operand(b)
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = ow.reshape(a, [n for size in outer for n in (size, 1)])
    b = ow.reshape(b, [n for size in inner for n in (1, size)])
    return ow.reshape(a * b, [m * n for m, n in zip(outer, inner, strict=True)])


def _components(x: Any, axis: int) -> tuple[Tensor, ...]:
    x = operand(x)
    size = x.shape[ow.normalize_axis(axis, x.ndim)]
    if isinstance(size, int) and size not in (2, 3):
        raise ow.ShapeError(f"cross: a vector must have 2 or 3 components, not {size}")
    return ow.unstack(x, axis=axis, num=2 if size == 2 else 3)


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of vectors along an axis. For two vectors in the plane, its third component alone."""
    if axis is not None:
        axisa = axisb = axisc = axis
    p, q = _components(a, axisa), _components(b, axisb)
    if len(p) == len(q) == 2:
        return p[0] * q[1] - p[1] * q[0]
    p, q = ((*v, ow.zeros_like(v[0]))[:3] for v in (p, q))
    return ow.stack([p[i] * q[j] - p[j] * q[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
