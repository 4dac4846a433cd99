"""Rewrites that keep a scatter into zeros, such as the gradient of a gather, from becoming dense.

The arithmetic ones are the math plugin's; these move a scatter out through views and other scatters.
"""

from __future__ import annotations

from collections.abc import Sequence

from opweave.compiler.views import seen_through
from opweave.graph import indices
from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, NEVER, Index, along, axes_of
from opweave.graph.tensor import Tensor
from opweave.ir.collisions import never_meet
from opweave.ir.primitives import GATHER, SCATTER, View, filled, gather, onto, sparse_terms, uniform_value
from opweave.registry import core_ops

_FEW = 4  # a gather that reads less than one element in this many does not wait for a concatenation
_MAX_PIECES = 8


def keep_sparse(node: Tensor) -> Tensor | None:
    if node.op is GATHER and _reads_what_was_written(node):
        return node.inputs[0].inputs[1]
    if node.op is GATHER:
        return _view_of_scatters(node) if len(node.inputs) == 1 else _rows_of_pieces(node)
    return _scatter_of_scatters(node) if node.op is SCATTER else None


def _reads_what_was_written(node: Tensor) -> bool:
    """gather(scatter(base, v, places), places) -> v, as in the gradient of a write"""
    (written, *tables), view = node.inputs, node.attrs["view"]
    if written.op is not SCATTER or written.attrs["mode"] != "set" or written.attrs["view"] != view:
        return False
    same_tables = list(map(id, tables)) == list(map(id, written.inputs[2:]))
    return same_tables and view.guard == ALWAYS and never_meet([written])


def located(view: View, offset: Index) -> tuple[Index, Index] | None:
    """Return the point of `view`, as an offset, that reads the source at `offset`; and whether there is one.

    None unless the view is plain and reads no element twice.
    """
    axes = [axis for axis in axes_of(view.shape) if axis.extent not in (0, 1)]
    if not view.plain or not view.offset.distinct(axes):
        return None
    strides = {axis: abs(view.offset.terms[axis]) for axis in axes}
    axes.sort(key=lambda axis: hint(strides[axis]), reverse=True)
    rest, found, point = offset - view.offset.bounds[0], ALWAYS, {}
    for axis in axes:
        digit, rest = rest // strides[axis], rest % strides[axis]
        found = indices.minimum(found, indices.inside(digit, axis.extent))
        point[axis] = digit if view.offset.terms[axis] > 0 else indices.number(axis.extent - 1) - digit
    place = indices.ravel([point.get(axis, along(axis)) for axis in axes_of(view.shape)], view.shape)
    return place, indices.minimum(found, indices.inside(rest, 1))


def _view_of_scatters(node: Tensor) -> Tensor | None:
    """slice(scatter(0, v)) -> scatter(0, v) with shifted places, and a guard for those cut off"""
    terms = sparse_terms(node.inputs[0])
    if not terms or all(len(term.inputs) == 2 for term in terms):
        return None
    result = filled(node.shape, 0, node.dtype)
    for term in terms:
        view = term.attrs["view"]
        if (found := located(node.attrs["view"], view.offset)) is None:
            return None
        if (guard := indices.minimum(view.guard, found[1])) != NEVER:
            result = onto(result, term, *_trimmed(term.inputs[1], View(view.shape, found[0], guard)))
    return result


def _trimmed(values: Tensor, view: View) -> tuple[Tensor, View]:
    """Return the values and their places without the stretches of an axis that the guard rules out."""
    ranges = [indices.bounds_where(along(axis), view.guard) for axis in axes_of(view.shape)]
    shape = tuple(max(high - low + 1, 1) for low, high in ranges)
    if shape == view.shape or any(high < low for low, high in ranges):
        return values, view
    point = [along(axis) + low for axis, (low, _) in zip(axes_of(shape), ranges, strict=True)]
    moved = dict(zip(axes_of(view.shape), point, strict=True))
    kept = gather(values, View(shape, indices.ravel(point, view.shape)))
    return kept, View(shape, view.offset.substitute(moved), view.guard.substitute(moved))


def _scatter_of_scatters(node: Tensor) -> Tensor | None:
    """scatter(base, scatter(0, v)) -> scatter(base, v), as for the gradient of a tile or a slice"""
    base, values, *tables = node.inputs
    terms = sparse_terms(values)
    if not terms or tables or node.attrs["mode"] != "add" or all(len(term.inputs) == 2 for term in terms):
        return None
    if len(terms) > 1 and uniform_value(base) != 0:  # the base would round each term on its own
        return None
    for term in terms:
        view = term.attrs["view"]
        offset, guard = seen_through(node.attrs["view"], view.offset)
        base = onto(base, term, view=View(view.shape, offset, indices.minimum(view.guard, guard)))
    return base


def _rows_of_pieces(node: Tensor) -> Tensor | None:
    """take(concatenate(a, b), i) -> where(i in b, take(b, ..), take(a, ..)), when it takes few"""
    (joined, *tables), view = node.inputs, node.attrs["view"]
    if view.guard != ALWAYS or hint(node.size) * _FEW > hint(joined.size):
        return None
    pieces: list[tuple[Tensor, Index, Index]] = []
    while joined.op is SCATTER and joined.attrs["mode"] == "set" and len(pieces) < _MAX_PIECES:
        if (found := located(joined.attrs["view"], view.offset)) is None:
            return None
        pieces.append((joined.inputs[1], *found))
        joined = joined.inputs[0]
    if not pieces or joined.op is SCATTER:
        return None
    result = gather(joined, view, tables)
    for piece, offset, inside in reversed(pieces):
        if inside != NEVER:
            taken = gather(piece, View(view.shape, offset, inside), tables)
            result = core_ops.where(_truth(view.shape, inside, tables), taken, result)
    return result


def _truth(shape: tuple[int, ...], condition: Index, tables: Sequence[Tensor]) -> Tensor:
    return gather(filled((), True, bool), View(shape, indices.ZERO, condition), tables, False)
