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


def _vectors(x: Any, axis: int) -> tuple[Tensor, bool]:
    """Vectors of three elements along the last axis, and whether they came with two."""
    x = ow.moveaxis(x, axis, -1)
    planar = x.shape[-1] == 2
    return ow.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)]) if planar else x, planar


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross product of vectors along an axis. For two vectors in the plane, its third component alone."""
    if axis is not None:
        axisa = axisb = axisc = axis
    (a, a_is_planar), (b, b_is_planar) = _vectors(a, axisa), _vectors(b, axisb)
    found = ow.linalg.cross(a, b)
    return found[..., 2] if a_is_planar and b_is_planar else ow.moveaxis(found, -1, axisc)
