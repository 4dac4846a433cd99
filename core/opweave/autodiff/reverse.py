"""Reverse-mode differentiation of a graph into more graph."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from opweave.autodiff.cotangents import Cotangent, Masked, cotangent_for, fit, is_branch, mask_for, total
from opweave.autodiff.foreign import Foreign
from opweave.autodiff.masks import confined
from opweave.autodiff.overrides import overriding
from opweave.dtypes import is_inexact
from opweave.errors import ShapeError, UnknownSizeError
from opweave.graph.detached import refuse_lost_gradient
from opweave.graph.effects import after
from opweave.graph.frozen import refuse_frozen
from opweave.graph.leaves import as_tensor, constant
from opweave.graph.node_type import BUNDLE, OUTPUT, NodeType, bundle, results
from opweave.graph.sizes import Measured, Size, unknowns_in
from opweave.graph.source_info import At, current
from opweave.graph.spec import Spec, broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor, next_serial, walk_since
from opweave.graph.weak import Weak
from opweave.kinds.composite import Composite, composite, unchecked
from opweave.kinds.index_map import LINEAR, IndexMap, Scatter
from opweave.kinds.op import waits_for_feeds
from opweave.kinds.regions import RegionOp, within
from opweave.registry import core_ops
from opweave.trees import flatten

_MAX_MOVES = 16  # that are searched for arithmetic behind them
_active: ContextVar[Any] = ContextVar("overrides around the call of gradients", default=None)


def gradients(targets: Any, sources: Any, upstream: Any = None) -> Any:
    """The gradient of the sum of `targets` for each of `sources`, nested as they are.

    `upstream`, nested like `targets`, weights each target's elements. A source that no path reaches gets
    zeros. For complex tensors the convention is JAX's: the gradient is not conjugated.
    """
    found = partial_gradients(targets, sources, upstream, held=())
    refuse_lost_gradient(ys := flatten(targets)[0], xs := flatten(sources)[0])
    refuse_frozen(ys, xs)
    return found


def partial_gradients(targets: Any, sources: Any, upstream: Any, held: Collection[Tensor]) -> Any:
    """`gradients`, by the paths that do not go through one of the tensors `held`."""
    (ys, nesting), (xs, tree) = flatten(targets), flatten(sources)
    for role, tensors in (("target", ys), ("source", xs)):
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"gradients: each {role} must be a tensor, not {type(tensor).__name__}")
    if (seeds := nesting.leaves_of(upstream)) is None:
        raise ValueError(f"gradients: the upstream gradients must be nested like the {len(ys)} target(s)")
    with overrides_active():
        read = [form for x in xs for form in forms_of(x)]
        found = _backward(ends := [forms_of(y)[0] for y in ys], read, seeds, set(held))
        return tree.fill(checked_for_captures([_gradient_for(x, found) for x in xs], ends, read))


def checked_for_captures(derivatives: Any, ys: Iterable[Tensor], xs: Iterable[Tensor]) -> Any:
    """Return the derivatives of `ys`. A plan of one refuses a composite that hides a path from `xs`."""
    xs = list(xs)
    first = min((x.serial if x.inputs else 0 for x in xs), default=0)
    return after(derivatives, unchecked(walk_since(first, ys, parents), xs))


@contextlib.contextmanager
def overrides_active() -> Iterator[None]:
    token = _active.set(current().overrides)
    try:
        yield
    finally:
        _active.reset(token)


def forms_of(tensor: Tensor) -> tuple[Tensor, ...]:
    """The nodes that ops read in the place of `tensor`."""
    if not isinstance(tensor, Weak):
        return (tensor,)
    return (tensor.wide,) if tensor.pure else (tensor.body, tensor.wide)


def _gradient_for(source: Tensor, found: dict[Tensor, Cotangent]) -> Tensor:
    with derivative_of(source):
        if not isinstance(source, Weak):
            return found[source].value
        if source.pure:
            return Weak(found[source.wide].value)
        return found[source.body].value + as_tensor(found[source.wide].value, source.dtype)


def _backward(ys: list[Tensor], xs: list[Tensor], seeds: list[Any], held: set[Tensor]) -> dict[Tensor, Any]:
    upstream = []
    for y, seed in zip(ys, seeds, strict=True):
        with derivative_of(y):
            upstream.append(_seed_cotangent(y, seed))
    found = dict(zip(xs, cotangents_for(ys, upstream, xs, held), strict=True))
    for x in xs:
        if found[x] is None:
            with derivative_of(x):
                found[x] = Cotangent(core_ops.zeros_like(x))
    return found


class Paths(NamedTuple):
    order: list[Tensor]  # all that a derivative of the targets could pass, in the order they were built
    reached: set[Tensor]  # the sources, and those of `order` that vary with them


def paths(ys: Iterable[Tensor], xs: Iterable[Tensor], held: Container[Tensor]) -> Paths:
    reached = {x for x in xs if _continuous(x)}
    first = min((x.serial for x in reached), default=0)
    order = walk_since(first, ys, lambda node: () if node in held else parents(node))
    for node in order:
        if _continuous(node) and node not in held and not reached.isdisjoint(parents(node)):
            reached.add(node)
    return Paths(order, reached)


def cotangents_for(
    ys: Sequence[Tensor], upstream: Sequence[Cotangent], xs: Sequence[Tensor], held: Container[Tensor]
) -> list[Cotangent | None]:
    """Return the gradient of each of `xs`, or None where no path leads to it."""
    order, reached = paths(ys, xs, held)

    # Keyed by a tensor, or by (node, index) for one result of several.
    cotangents: dict[Any, list[Cotangent]] = defaultdict(list)
    for y, seed in zip(ys, upstream, strict=True):
        cotangents[y].append(seed)
    found: dict[Tensor, Cotangent | None] = dict.fromkeys(xs)
    for node in reversed(order):
        if node not in reached:
            continue
        with derivative_of(node):
            if node.specs is not None:
                arrived = [cotangents.pop((node.serial, i), None) for i in range(len(node.specs))]
                totals = [total(found) if found else None for found in arrived]
                onward = through_results(node, totals, reached) if any(arrived) else ()
            elif node in cotangents:
                cotangent = total(cotangents.pop(node))
                if node in found:
                    found[node] = cotangent
                ends = node in held or reached.isdisjoint(parents(node))
                onward = () if ends else through(node, cotangent, reached)
            else:
                continue
            for key, passed in onward:
                cotangents[key].append(passed)
    return [found[x] for x in xs]


def _seed_cotangent(y: Tensor, seed: Any) -> Cotangent:
    value = as_tensor(1 if seed is None else seed, y.dtype)
    if value.shape and y.shape is not None:
        sizes = zip(value.shape[::-1], y.shape[::-1], strict=False)
        if value.ndim > y.ndim or any(isinstance(a - b, int) and a not in (b, 1) for a, b in sizes):
            raise ShapeError(f"gradients: an upstream gradient of shape {value.shape} does not fit {y!r}")
        if value.shape != y.shape and not all(isinstance(n, int) for n in (*value.shape, *y.shape)):
            shape = [n if isinstance(n, int) else Size.of(Measured(y, k)) for k, n in enumerate(y.shape)]
            value = core_ops.broadcast_to(value, shape)  # which checks the sizes once they are known
    return Cotangent(fit(value, y))


def derivative_of(node: Tensor) -> At:
    return At(node.info._replace(forward=node, order=node.info.order + 1))


def _continuous(node: Tensor) -> bool:
    return node.specs is not None or is_inexact(node.dtype)


def is_transparent(node: Tensor) -> bool:
    """Whether the gradient goes through the node's body rather than by a rule."""
    return node.body is not None and not node.op.differentiable and not overriding(node, _active.get())


def parents(node: Tensor) -> tuple[Tensor, ...]:
    return (node.body,) if node.body is not None and is_transparent(node) else node.inputs


def through(node: Tensor, cotangent: Cotangent, reached: set[Tensor]) -> Iterator[tuple[Any, Cotangent]]:
    if is_transparent(node):
        yield node.body, cotangent
        return
    if node.op is OUTPUT:
        yield (node.inputs[0].serial, node.attrs["index"]), cotangent
        return
    by_kind = node.op.kind == "elementwise" or _only_moves(node) or _spreads(node)
    if cotangent.mask is not None and not by_kind and (cotangent.branches_by_element or node.op.effectful):
        yield from ((x, passed) for x, passed in _through_rule(node, [cotangent]) if x in reached)
        return
    branch = cotangent.branch or is_branch(node)
    for position, (tensor, gradient) in enumerate(
        zip(node.inputs, _apply_rule(node, cotangent.value), strict=True)
    ):
        if gradient is None or tensor not in reached:
            continue
        if (
            position == 0
            and _drops_elements(node)
            and (cotangent.branches_by_element or _is_computed(tensor))
        ):
            taken = fit(constant(True) if cotangent.mask is None else cotangent.mask, node)
            passed = _checked_cotangent(node, tensor, gradient, None, branch)
            yield tensor, Cotangent(passed.value, mask_for(tensor, _moved_mask(node, 0, taken)), branch)
        elif node.op.kind == "elementwise" or cotangent.mask is None:
            yield tensor, _checked_cotangent(node, tensor, gradient, cotangent.mask, branch)
        elif _only_moves(node):  # it makes no NaN, and a sparse gradient must stay sparse
            mask = (
                cotangent.mask if cotangent.mask.shape == () else _moved_mask(node, position, cotangent.mask)
            )
            passed = _checked_cotangent(node, tensor, gradient, None, branch)
            yield (
                tensor,
                Cotangent(passed.value, passed.mask if mask is None else mask_for(tensor, mask), branch),
            )
        else:
            yield (
                tensor,
                _checked_cotangent(node, tensor, gradient, _spread_mask(node, cotangent.mask), branch),
            )


def through_results(
    node: Tensor, cotangents: list[Cotangent | None], reached: set[Tensor]
) -> Iterator[tuple[Any, Cotangent]]:
    if isinstance(node.op, Foreign):
        node = node.op.narrowed(node, list(map(bool, cotangents)), [x in reached for x in node.inputs])
    if isinstance(node.op, RegionOp):
        yield from _through_regions(node, node.op, cotangents, reached)
    elif node.body is not None and is_transparent(node):
        yield from (((node.body.serial, i), cotangent) for i, cotangent in enumerate(cotangents) if cotangent)
    elif node.op is BUNDLE:
        yield from (
            (tensor, cotangent)
            for tensor, cotangent in zip(node.inputs, cotangents, strict=True)
            if cotangent
        )
    elif all(f.mask is not None for f in cotangents if f) and any(
        f.branches_by_element for f in cotangents if f
    ):
        filled = [
            f or Cotangent(core_ops.zeros_like(y), constant(False))
            for f, y in zip(cotangents, results(node), strict=True)
        ]
        yield from _through_rule(node, filled)
    else:
        upstream = tuple(
            f.value if f else core_ops.zeros_like(y) for f, y in zip(cotangents, results(node), strict=True)
        )
        masks = [cotangent.mask for cotangent in cotangents if cotangent]
        scalars = all(mask is not None and mask.shape == () for mask in masks)
        mask = functools.reduce(core_ops.logical_or, masks) if scalars else None
        branch = any(cotangent.branch for cotangent in cotangents if cotangent)
        for tensor, gradient in zip(node.inputs, _apply_rule(node, upstream), strict=True):
            if gradient is not None and _continuous(tensor):
                yield tensor, _checked_cotangent(node, tensor, gradient, mask, branch)


def _through_regions(
    node: Tensor, op: RegionOp, cotangents: list[Cotangent | None], reached: set[Tensor]
) -> Iterator[tuple[Tensor, Cotangent]]:
    """The masks of branches go inside, unless all the results are taken or left by one scalar."""
    given = [cotangent for cotangent in cotangents if cotangent]
    masks = [cotangent.mask if cotangent.branch else None for cotangent in given]
    common = masks[0] if all(m is masks[0] and m is not None and m.shape == () for m in masks) else None
    upstream = [f and (f if f.branch and common is None else Cotangent(f.value)) for f in cotangents]
    if any(
        inner.op.observes for inner in within([node])
    ):  # the gradient repeats it silently, so it must run too
        upstream = [f and replace(f, value=results(bundle([f.value, *results(node)]))[0]) for f in upstream]
    found = op.pull_back(node, upstream, [x in reached for x in node.inputs])
    for x, cotangent in zip(node.inputs, found, strict=True):
        if cotangent is not None:
            passed = _checked_cotangent(node, x, cotangent.value, common, common is not None)
            own = common is None and cotangent.mask is not None
            yield x, Cotangent(passed.value, mask_for(x, cotangent.mask), True) if own else passed


def _through_rule(node: Tensor, cotangents: list[Cotangent]) -> Iterator[tuple[Tensor, Cotangent]]:
    """For an op whose kind does not tell where a mask goes. The graph of its rule does."""
    first, dys = next_serial(), [cotangent.value for cotangent in cotangents]
    found = _rule_now(node, tuple(dys) if node.specs else dys[0])
    if found is None:
        given = [*dys, *(cotangent.mask for cotangent in cotangents)]
        both = later_gradient(given, list(node.inputs), node.op, tuple(node.attrs.items()), masked=True)
        for x, value, mask in zip(node.inputs, both, both[len(node.inputs) :], strict=False):
            if _continuous(x):
                yield x, Cotangent(value, mask, True)
        return
    values = [gradient.value if isinstance(gradient, Masked) else gradient for gradient in found]
    for x, gradient, clean in zip(node.inputs, found, confined(values, cotangents, first), strict=True):
        if gradient is None or not _continuous(x):
            continue
        if clean and isinstance(gradient, Masked):
            yield x, _checked_cotangent(node, x, Masked(clean.value, gradient.mask), clean.mask, True)
        else:
            passed = _checked_cotangent(node, x, clean.value if clean else gradient, None, True)
            yield x, Cotangent(passed.value, mask_for(x, clean.mask), True) if clean else passed


def _checked_cotangent(
    node: Tensor, tensor: Tensor, gradient: Any, mask: Tensor | None, branch: bool
) -> Cotangent:
    try:
        return cotangent_for(tensor, gradient, mask, branch)
    except (ShapeError, TypeError) as error:
        kind = ShapeError if isinstance(error, ShapeError) else TypeError
        raise kind(f"the gradient rule of {node.op.name}: {error}, at {node.info.source}") from None


def _spread_mask(node: Tensor, mask: Tensor) -> Tensor | None:
    """The mask for the inputs of an op that combines elements, where its kind tells which."""
    if mask.shape == ():
        return mask
    if not _spreads(node):
        return None
    if node.op.kind == "reduction":
        shape = broadcast_shapes(*(x.shape for x in node.inputs))
        axes = normalize_axes(node.attrs["axis"], len(shape))
        return core_ops.reshape(mask, tuple(1 if axis in axes else n for axis, n in enumerate(shape)))
    # An element counts if any result from it onwards does.
    return core_ops.sum.cumulative(mask, node.attrs["axis"], not node.attrs["reverse"]) > 0


def _spreads(node: Tensor) -> bool:
    """Whether `node` is a reduction or a scan along known axes."""
    return node.op.kind in ("reduction", "cumulative") and not (
        waits_for_feeds((*node.inputs, node), node.attrs) or _has_unknowns(node.attrs["axis"])
    )


def _only_moves(node: Tensor) -> bool:
    moves = isinstance(node.op, IndexMap | Scatter) or getattr(node.op, "moves", False)
    return moves and not overriding(node, _active.get())


def _drops_elements(node: Tensor) -> bool:
    """Whether `node` picks from its first input by index arrays, or overwrites some of it."""
    if isinstance(node.op, IndexMap):
        picks = node.op.gradient_rule is None and any(table.shape != () for table in node.inputs[1:])
        return picks and _only_moves(node)
    return isinstance(node.op, Scatter) and node.op.mode == "set" and _only_moves(node)


def _is_computed(tensor: Tensor) -> bool:
    """Whether arithmetic, whose rule could turn a zero gradient into NaN, may lie behind `tensor`."""
    for _ in range(_MAX_MOVES):
        if tensor.body is not None and is_transparent(tensor):
            tensor = tensor.body
        elif isinstance(tensor.op, IndexMap | Scatter) and tensor.inputs:
            tensor = tensor.inputs[0]
        else:
            return tensor.op.kind in ("elementwise", "reduction", "cumulative", "composite")
    return True


def _moved_mask(node: Tensor, position: int, mask: Tensor) -> Tensor | None:
    """The mask for one input of an op that only moves elements."""
    if isinstance(node.op, IndexMap):
        x, *tables = node.inputs
        return node.op.scatters["gradient"].apply((x, mask, *tables), node.attrs)
    if isinstance(node.op, Scatter):
        _, _, *tables = node.inputs
        if position == 0:
            return (
                node.op.apply((mask, constant(False), *tables), node.attrs) if node.op.mode == "set" else mask
            )
        return node.op.map.apply((mask, *tables), {**node.attrs, LINEAR: True})
    return _apply_rule(node, mask)[position]


def _apply_rule(node: Tensor, upstream: Any) -> Sequence[Any]:
    if (found := _rule_now(node, upstream)) is not None:
        return found
    dys = list(upstream) if isinstance(upstream, tuple) else [upstream]
    return later_gradient(dys, list(node.inputs), op=node.op, attrs=tuple(node.attrs.items()))


def _rule_now(node: Tensor, upstream: Any) -> Sequence[Any] | None:
    """The gradients of the inputs, or None if the rule has to wait for the feeds."""
    op = node.op
    if variant := overriding(node, _active.get()):
        others = {key: value for key, value in (current().overrides or {}).items() if key is not op}
        with At(current()._replace(overrides=others)):
            return variant.backward(node, upstream)
    # Derived rules and elementwise ones never look at a shape; an author's rule is promised known ranks.
    derived = getattr(op, "gradient_rule", None) is None
    any_rank = derived or op.kind == "elementwise" or getattr(op, "any_rank", False)
    has_no_body = isinstance(op, Composite) and not op.differentiable
    if not has_no_body and (any_rank or not waits_for_feeds((*node.inputs, node), node.attrs)):
        with contextlib.suppress(UnknownSizeError):
            return op.backward(node, upstream)
    return None


@composite
def later_gradient(
    dys: list[Tensor], xs: list[Tensor], *, op: NodeType, attrs: Any, masked: bool = False
) -> list[Tensor]:
    """The gradients of one op whose rule or body needs sizes that only the feeds will tell.

    If `masked`, the masks of the upstream gradients follow them in `dys`, and likewise among the results.
    """
    if any(not isinstance(size, int) for x in xs for size in x.shape) or _has_unknowns(attrs):
        raise UnknownSizeError
    separate = [x.named("argument") for x in xs]  # one argument may repeat another, or be computed from it
    ys = op.apply(tuple(separate), dict(attrs))
    if not masked:
        return gradients(ys, separate, dys if isinstance(ys, tuple) else dys[0])
    ys = ys if isinstance(ys, tuple) else (ys,)
    taken = [
        core_ops.where(mask, y, core_ops.zeros_like(y)) for y, mask in zip(ys, dys[len(ys) :], strict=True)
    ]
    with overrides_active():
        cotangents = _backward(taken, separate, dys[: len(ys)], set())
    masks = [fit(constant(True) if cotangents[x].mask is None else cotangents[x].mask, x) for x in separate]
    return [*(cotangents[x].value for x in separate), *masks]


@later_gradient.shape
def _(dys: list[Tensor], xs: list[Tensor], *, masked: bool = False, **_attrs: Any) -> list[Spec]:
    return [x.spec for x in xs] + [Spec(x.shape, bool) for x in xs if masked]


def _has_unknowns(attrs: Any) -> bool:
    return next(unknowns_in(attrs), None) is not None
