"""Moves transposes through the ops that do not care for the order of axes, until they cancel.

    transpose(relu(transpose(x, p) + b), inverse(p))  ->  relu(x + transpose(b, inverse(p)))

So a network that is written for channels first, around ops that want them last, runs with them last
throughout. Each elementwise op, reduction and concatenation is offered the layout of its operands. A
connected group of them takes that offer only if fewer elements are transposed as a result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from opweave.compiler.rewriter import Rewriter
from opweave.compiler.views import composed
from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, ZERO, Axis, Index, IndexCall, axes_of, number, offset_along
from opweave.graph.memo import memoised
from opweave.graph.source_info import At
from opweave.graph.spec import broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import DOT, GATHER, SCATTER, View, gather, reshaped, scatter_chain, view_over
from opweave.ir.program import Program
from opweave.modes import threshold

# The axes along which a tensor's values vary, from the outermost in memory to the innermost. They are counted
# from the end, as broadcasting aligns them.
Layout = tuple[int, ...]
Shape = tuple[int, ...]

_WORTH_MOVING = threshold(1024, small=1)  # elements
_COLUMNS = threshold(8, small=2)  # that fill a vector


def move_transposes(program: Program) -> Program:
    if not any(node.op is GATHER and _transposes(node) for node in program.order):
        return program
    offered = _Layouts(program, moving=True)
    if not offered.moved:
        return program
    groups, gains = offered.groups(), Counter[Tensor]()
    for sign, layouts in ((1, _Layouts(program, moving=False)), (-1, offered)):
        for x, reader in layouts.transposed():
            gains[groups.get(reader, groups.get(x, x))] += sign * hint(x.size)
    taken = [node for node in program.order if node in offered.moved and gains[groups[node]] >= _WORTH_MOVING]
    if not taken:
        return program
    rewriter = Rewriter()
    for node in taken:
        with At(node.info):
            rewriter.replaced[node] = _computed_in(node, offered.moved[node])
    return rewriter.program(program)


def transpose_products(program: Program) -> Program:
    """transpose(w @ x.T) -> x @ w.T, which is how `jax.vmap` writes a layer for a batch."""
    views = [node for node in program.order if node.op is GATHER and node.inputs[0].op is DOT]
    if not views:
        return program
    readers = Counter([*program.roots, *(x for node in program.order for x in node.inputs)])
    rewriter = Rewriter()
    for node in (node for node in views if readers[node.inputs[0]] == 1):
        with At(node.info):
            if (found := _with_columns_last(node.inputs[0], node.attrs["view"])) is not None:
                rewriter.replaced[node] = found
    return rewriter.program(program) if rewriter.replaced else program


def _with_columns_last(product: Tensor, view: View) -> Tensor | None:
    """Return a view as a contraction, if it moves the first axis to the end and one matrix gives that."""
    if product.ndim < 2 or hint(product.shape[0]) < _COLUMNS or hint(product.size) < _WORTH_MOVING:
        return None
    axes = axes_of(product.shape + product.attrs["summed"])
    (first, *others), summed = axes[: product.ndim], axes[product.ndim :]
    if view != view_over([*others, first], offset_along([first, *others])):
        return None
    if not any(offset.axes - {*summed} == {first} for offset in product.attrs["offsets"]):
        return None
    offsets = tuple(view_over([*others, first, *summed], x).offset for x in product.attrs["offsets"])
    return DOT.apply(product.inputs, {**product.attrs, "shape": view.shape, "offsets": offsets})


class _Layouts:
    """The layout of each tensor. Unless they are `moving`, only views have any but the row-major one."""

    def __init__(self, program: Program, *, moving: bool) -> None:
        self._program, self._moving = program, moving
        self._of: dict[Tensor, Layout] = {}
        self.moved: dict[Tensor, Layout] = {}  # the order of the loops, where that is not row-major
        for node in program.order:
            if node.specs is None:
                self._of[node] = self._layout(node)

    def _layout(self, node: Tensor) -> Layout:
        if node.op is GATHER:
            x = node.inputs[0]
            return _through(node.attrs["view"], x.shape, self._of[x])
        if node.op is SCATTER:
            return self._scattered(node)
        if node.op.kind not in ("elementwise", "reduction", "cumulative") or node.op.effectful:
            return _row_major(node.shape)
        operands = [self._of[x] for x in node.inputs]
        layout = tuple(sorted(set().union(*operands)))
        if self._moving and (turned := [o for o in operands if len(o) == len(layout) and o != layout]):
            layout = self.moved[node] = turned[0]
        if node.op.kind == "elementwise":
            return layout
        if node.op.kind == "cumulative":
            return layout if len(layout) == len(_row_major(node.shape)) else _row_major(node.shape)
        rank = max(x.ndim for x in node.inputs)
        reduced = [axis - rank for axis in normalize_axes(node.attrs["axis"], rank)]
        dropped = () if node.attrs["keepdims"] else reduced
        return tuple(axis + sum(a > axis for a in dropped) for axis in layout if axis not in reduced)

    def _scattered(self, node: Tensor) -> Layout:
        """The pieces of a concatenation all go by the first of them that is transposed."""
        whole = _row_major(node.shape)
        if not self._moving or not _can_move(node):
            return whole
        operands = [self._of[x] for x in node.inputs[:2]]
        if not (turned := [o for o in operands if len(o) == len(whole) and o != whole and {*o} == {*whole}]):
            return whole
        for link in scatter_chain(node, lambda link: link not in self.moved and _can_move(link)).links:
            self.moved[link] = self._of[link] = turned[0]
        return turned[0]

    def transposed(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each tensor that is read against its layout, with its reader."""
        yield from ((x, x) for x in self._program.roots if _is_turned(self._of.get(x, ())))
        for node in self._program.order:
            loops = self.moved.get(node)
            for x in node.inputs[node.op is GATHER :]:
                layout = self._of.get(x, ())
                if not (_disagree(layout, loops) if loops else _is_turned(layout)):
                    continue
                strided = node.op is DOT and (x.op is not GATHER or x.attrs["view"].plain)
                if not strided and len(layout) == len(_row_major(x.shape)):  # a broadcast one is small
                    yield x, node

    def groups(self) -> dict[Tensor, Tensor]:
        """Return, for the moved ops and the views around them, one tensor that stands for their group."""
        leaders: dict[Tensor, Tensor] = {}

        def leader(node: Tensor) -> Tensor:
            while leaders[node] is not node:
                leaders[node] = node = leaders[leaders[node]]
            return node

        for node in self._program.order:
            members = [x for x in node.inputs if x in leaders]
            if node in self.moved or (node.op is GATHER and (members or _is_turned(self._of[node]))):
                leaders[node] = node
                for x in members:
                    leaders[leader(x)] = node
        return {node: leader(node) for node in leaders}


def _transposes(view: Tensor) -> bool:
    shape = view.inputs[0].shape
    return _is_turned(_through(view.attrs["view"], shape, _row_major(shape)))


def _is_turned(layout: Layout) -> bool:
    return len(layout) > 1 and list(layout) != sorted(layout)


def _disagree(layout: Layout, loops: Layout) -> bool:
    return [axis for axis in loops if axis in layout] != [axis for axis in layout if axis in loops]


def _can_move(scatter: Tensor) -> bool:
    """Say whether a scatter's values have the axes of its base, and its writes may come in any order."""
    view = scatter.attrs["view"]
    if len(view.shape) != scatter.ndim or view.guard != ALWAYS:
        return False
    return scatter.attrs["mode"] == "add" or view.offset.distinct(axes_of(view.shape))


@memoised
def _row_major(shape: Shape) -> Layout:
    return tuple(axis for axis in range(-len(shape), 0) if shape[axis] != 1)


@memoised
def _through(view: View, shape: Shape, layout: Layout) -> Layout:
    """Return the layout of a view of a tensor that has this shape and layout."""
    axes = axes_of(view.shape)
    offset = view.offset if layout == _row_major(shape) else composed(_laid_out(shape, layout), view)
    varying = [axis for axis in axes if axis in offset.axes or axis in view.guard.axes]
    steps = {axis: abs(hint(_step(offset, axis))) for axis in varying}
    if all(steps.values()):
        varying.sort(key=lambda axis: -steps[axis])
    return tuple(axis.number - len(axes) for axis in varying)


def _step(offset: Index, axis: Axis) -> int:
    """Guess how far one step along an axis moves an offset."""
    if offset.affine or any(call.kind != "div" for call in offset.calls()):
        # An index tensor counts as if it went up by one.
        calls = [c for c in offset.terms if type(c) is IndexCall and any(axis in i.axes for i in c.arguments)]
        return offset.terms.get(axis) or max((offset.terms[call] for call in calls), key=hint, default=0)
    origin = dict.fromkeys(offset.axes, ZERO)
    return offset.substitute({**origin, axis: number(1)}).constant - offset.substitute(origin).constant


def _laid_out(shape: Shape, order: Sequence[int]) -> View:
    """Return where each element of `shape` lies once the axes are in this order."""
    axes = axes_of(shape)
    return View(shape, offset_along([axes[axis] for axis in order]))


def _computed_in(node: Tensor, layout: Layout) -> Tensor:
    """Return a tensor equal to `node`: the transpose of the same op on transposed operands."""
    shape = node.shape if node.op is SCATTER else broadcast_shapes(*(x.shape for x in node.inputs))
    rank, moved = len(shape), iter(layout)
    order = [rank + (next(moved) if axis in layout else axis) for axis in range(-rank, 0)]
    operands = node.inputs[:2] if node.op is SCATTER else node.inputs  # index tensors stay as they are
    inputs, attrs = tuple(_permuted(x, order) for x in operands), dict(node.attrs)
    if node.op is SCATTER:
        axes, inputs = axes_of(attrs["view"].shape), (*inputs, *node.inputs[2:])
        attrs["view"] = view_over([axes[k] for k in order], composed(_laid_out(shape, order), attrs["view"]))
    elif node.op.kind == "cumulative":
        attrs["axis"] = order.index(attrs["axis"] % rank)
    elif node.op.kind == "reduction":
        attrs["axis"] = tuple(sorted(map(order.index, normalize_axes(attrs["axis"], rank))))
        attrs["keepdims"] = True
    inverse = [order.index(axis) for axis in range(rank)]
    return reshaped(_permuted(node.op.apply(inputs, attrs), inverse), node.shape)


def _permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """Return `x` with its axes in this order, after leading ones of size 1 have made up its rank."""
    if x.size == 1 and x.ndim <= len(order):
        return x
    return gather(x, _permutation((1,) * (len(order) - x.ndim) + x.shape, tuple(order)))


@memoised
def _permutation(shape: Shape, order: tuple[int, ...]) -> View:
    axes = axes_of(shape)
    return view_over([axes[k] for k in order], offset_along(axes))
