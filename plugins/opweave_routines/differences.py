"""Differences of neighbours, and the integral that undoes them."""

import math
import operator
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import along, at_least, cast, inexact, lying_along, operand, replaced

_LATER, _EARLIER = slice(1, None), slice(None, -1)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """`a[i + 1] - a[i]` along an axis, `n` times over. `prepend` and `append` are joined to `a` first."""
    a = operand(a)
    if operator.index(n) < 0:
        raise ValueError(f"diff: n must not be negative, unlike {n}")
    if n == 0:
        return a
    axis = ow.normalize_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        pieces = [operand(piece) for piece in (prepend, a, append) if piece is not None]
        end = replaced(a.shape, axis, 1)
        a = ow.concatenate([x if x.ndim else ow.broadcast_to(x, end) for x in pieces], axis)
    step = ow.not_equal if ow.dtypes.is_bool(a.dtype) else ow.subtract
    for _ in range(min(n, a.shape[axis]) if isinstance(a.shape[axis], int) else n):
        a = step(along(a, axis, _LATER), along(a, axis, _EARLIER))
    return a


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    """The differences of the flattened `ary`, between the values `to_begin` and `to_end`."""
    flat = ow.ravel(ary)
    steps = flat[1:] - flat[:-1]
    if to_begin is None and to_end is None:
        return steps
    return ow.concatenate([x for x in (to_begin, steps, to_end) if x is not None], None, steps.dtype)


def _parabola_slope(f: list[Tensor], steps: list[Tensor], at: int) -> Tensor:
    """At one of three points, the slope of the parabola through them. They are two `steps` apart."""
    before, after = steps
    first, second = (f[1] - f[0]) / before, (f[2] - f[1]) / after
    bend = (second - first) / (before + after)
    return second + bend * after if at == 2 else first + bend * before if at else first - bend * before


def _slopes(f: Tensor, spacing: Tensor, axis: int, edge_order: int) -> Tensor:
    length = at_least(f.shape[axis], edge_order + 1, f"gradient: the size of axis {axis}")
    if spacing.ndim > 1:
        raise ow.ShapeError(f"gradient: a spacing must be a scalar or a vector, not of shape {spacing.shape}")
    if spacing.ndim:
        ow.same_size(spacing.size, length, "gradient: there are {} coordinates for {} values")
        spacing = lying_along(diff(inexact(spacing)), axis, f.ndim)
    spacing = spacing if ow.dtypes.is_complex(spacing.dtype) else cast(spacing, ow.dtypes.real_part(f.dtype))

    def runs(x: Tensor, count: int, where: str) -> list[Tensor]:
        """`count` neighbours: the first ones, the last ones, or all such groups."""
        bounds = {
            "first": lambda k: (k, k + 1),
            "last": lambda k: (k - count, k - count + 1 or None),
            "all": lambda k: (k, k - count + 1 or None),
        }[where]
        return [along(x, axis, slice(*bounds(k))) if x.ndim else x for k in range(count)]

    def edge(where: str, at: int) -> Tensor:
        if edge_order == 2:
            return _parabola_slope(runs(f, 3, where), runs(spacing, 2, where), at)
        low, high = runs(f, 2, where)
        return (high - low) / runs(spacing, 1, where)[0]

    low, _, high = points = runs(f, 3, "all")
    if spacing.ndim:
        inner = _parabola_slope(points, runs(spacing, 2, "all"), 1)
    else:
        inner = (high - low) / (2 * spacing)
    return ow.reshape(ow.concatenate([edge("first", 0), inner, edge("last", 2)], axis), f.shape)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """The slopes of sampled values by central differences: one tensor for each axis, or for one axis alone.

    `varargs` is one spacing for all axes, or for each a spacing or a vector of coordinates. To differentiate
    a function, see `ow.grad`.
    """
    if callable(f):
        raise TypeError("gradient takes sampled values, as in NumPy; ow.grad differentiates a function")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order!r}")
    f, spacings = inexact(operand(f)), [operand(spacing) for spacing in varargs or (1.0,)]
    axes = ow.normalize_axes(axis, f.ndim)
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(axes)} axes need one scalar or as many spacings, not {len(varargs)}")
    found = tuple(_slopes(f, spacing, a, edge_order) for a, spacing in zip(axes, spacings, strict=True))
    return found[0] if len(found) == 1 else found


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """The integral of samples by the trapezoidal rule. They are at `x`, or else `dx` apart."""
    y = inexact(operand(y))
    axis = ow.normalize_axis(axis, y.ndim)
    if x is not None:
        x = operand(x)
        dx = lying_along(diff(x), axis, y.ndim) if x.ndim == 1 else diff(x, axis=axis - y.ndim)
    return ow.sum(dx * (along(y, axis, _LATER) + along(y, axis, _EARLIER)) / 2, axis - y.ndim)


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Tensor:
    """`p` with multiples of `period` added, so that no step exceeds `discont` or half a period."""
    p = operand(p)
    p = inexact(p) if ow.dtypes.is_inexact(operand(period).dtype) else p
    axis, is_whole = ow.normalize_axis(axis, p.ndim), ow.dtypes.is_integer(p.dtype)
    steps, half = diff(p, axis=axis), period // 2 if is_whole else period / 2
    wrapped = (steps + half) % period - half
    ambiguous = (wrapped == -half) & (steps > 0) & (ow.equal(period % 2, 0) if is_whole else True)
    jumps = ow.where(ambiguous, half, wrapped) - steps
    jumps = ow.where(abs(steps) < (period / 2 if discont is None else discont), 0, jumps)
    later = along(p, axis, _LATER) + cast(ow.cumsum(jumps, axis), jumps.dtype)
    return ow.reshape(ow.concatenate([along(p, axis, slice(1)), later], axis), p.shape)
