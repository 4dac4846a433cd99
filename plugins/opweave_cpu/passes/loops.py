"""Decides how each loop runs: in registers or as a tape, and how the threads share it."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import Any

from opweave.backend import (
    DOT,
    GATHER,
    SCATTER,
    Body,
    Grouping,
    LoopSizes,
    Program,
    Rewriter,
    Tensor,
    as_sum,
    axes_of,
    bodies_of,
    dynamic_in,
    gather,
    hint,
    is_dynamic,
    is_region,
    lanes_for,
    nested_nodes,
    offset_along,
    replace_regions,
    threshold,
    view_over,
    with_bodies,
)
from opweave_cpu.regions.products import small_product
from opweave_cpu.regions.straight_code import SMALL
from opweave_cpu.target import cache_bytes, machine_cpus, target

_FOR_ONE_THREAD = threshold(1 << 18, small=64)  # elements of a tensor, beyond which threads share each step
_PER_STEP = threshold(2048, small=4)  # elements of a group's carry that pay for calling its kernels
_IN_REGISTERS, _FEW_OPS = threshold(8, small=2), 40  # vectors of rows; elements computed for each row
_CALLED, _BRIEF = threshold(256, small=40), 10_000  # elements and cycles of a call from a small body
_NARROW, _MANY_STEPS = threshold(64, small=4), threshold(5000, small=3)  # where calling kernels is the cost
_SHORT_ROW, _FEW_TERMS = threshold(16, small=4), 64  # elements, and terms of products for each row
_TILE_ROWS = threshold(4, small=2)


def is_small(body: Body, *, with_loops: bool = False) -> bool:
    """Say whether a body computes only small tensors, though it may read and write parts of large ones.

    `with_loops` admits the matrix products and the general ops that loop over such tensors.
    """

    def computes_little(node: Tensor) -> bool:
        if with_loops and loops_briefly(node):
            return True
        if node.op is DOT:
            return "tiling" not in node.attrs and hint(node.size * math.prod(node.attrs["summed"])) <= SMALL
        if is_region(node):
            return all(is_small(inner, with_loops=with_loops) for inner in bodies_of(node))
        if node.op.kind in ("general", "host"):
            return False
        return (
            node.op.kind in ("constant", "output")
            or hint((node.inputs[1] if node.op is SCATTER else node).size) <= SMALL
        )

    return all(map(computes_little, body.nodes))


def is_brief(node: Tensor, in_place: Collection[Tensor]) -> bool:
    """Say whether an op in a body on a tape costs less than calling a kernel of its own would."""
    specs = (*(x.spec for x in node.inputs), *(node.specs or (node.spec,)))
    if dynamic_in([spec.shape for spec in specs]):
        return False
    if is_region(node):
        large = sum(math.prod(spec.shape) > SMALL for spec in node.specs or ())
        return large <= sum(y.inputs[0] is node for y in in_place) and not has_independent_steps(node)
    if node.op.kind in ("general", "host") or node.op is DOT:
        return loops_briefly(node)
    if node.op is SCATTER and node in in_place:
        return node.inputs[1].size <= _NARROW
    if node.op is GATHER:  # a large source that is not stored anyway is computed only where it is read
        source = node.inputs[0]
        stored = source in in_place or source.op.kind in ("input", "constant", "output")
        return node.size <= _NARROW and (stored or source.size <= _NARROW)
    return all(x.size <= _NARROW for x in (node, *node.inputs))


def pays_for_a_plan(node: Tensor) -> bool:
    """Say whether registers may gain a small region more than a plan for each of its sizes costs."""
    inner = list(nested_nodes(node))
    lengths = [t.attrs["loop"].length for t in (node, *inner) if t.op.kind == "loop"]
    widest = max((hint(t.size) for t in inner if t.op.kind == "elementwise"), default=1)
    return widest <= _NARROW and (None in map(hint, lengths) or math.prod(map(hint, lengths)) > _MANY_STEPS)


def loops_briefly(node: Tensor) -> bool:
    if dynamic_in([x.shape for x in (node, *node.inputs)]):
        return False
    if node.op is DOT:
        return small_product(node) is not None and all(x.size <= SMALL for x in (node, *node.inputs))
    op: Any = node.op
    if op.kind != "general" or op.effectful or op.cost_rule is None or "cpu" not in op.kernels:
        return False
    small = all(math.prod(x.shape) <= _CALLED for x in (*node.inputs, *(node.specs or (node,))))
    return small and op.cost_of(node.inputs, node.attrs)[0] < _BRIEF


def with_sums(body: Program, *, with_loops: bool = False) -> Program:
    """Write the contractions of a small body as products and sums.

    `with_loops` keeps those that are worth a loop, and makes their right operands' columns neighbours.
    """

    def rule(node: Tensor) -> Tensor | None:
        if node.op is not DOT:
            return None
        if with_loops and loops_briefly(node):
            return _with_neighbouring_columns(node)
        axes = axes_of(node.shape + node.attrs["summed"])
        return as_sum(node, axes[: node.ndim], axes[node.ndim :])

    inside = functools.partial(with_sums, with_loops=with_loops)
    return Rewriter(rule).program(replace_regions(body, lambda node: with_bodies(node, inside)))


def _with_neighbouring_columns(node: Tensor) -> Tensor | None:
    """As a tensor of its own, a transposed weight can be made before the loop."""
    product, inputs, offsets = small_product(node), list(node.inputs), list(node.attrs["offsets"])
    assert product is not None
    right, axes = 1 - product.left, [product.summed, product.column]
    if offsets[right].terms[product.column] == 1:
        return None
    inputs[right], offsets[right] = gather(inputs[right], view_over(axes, offsets[right])), offset_along(axes)
    return DOT.apply(tuple(inputs), {**node.attrs, "offsets": tuple(offsets)})


def has_independent_steps(node: Tensor) -> bool:
    """Say whether threads can share the steps of a loop, and gain more by that than by sharing each step."""
    loop = node.attrs.get("loop")
    if loop is None or loop.carries or node.op.effectful or hint(loop.length or 0) < 2:
        return False
    computed = (inner for inner in nested_nodes(node) if inner.op.kind not in ("constant", "output"))
    return all(
        inner.op.kind != "host" and (loop.parallel or hint(inner.size) <= _FOR_ONE_THREAD)
        for inner in computed
    )


def _has_short_rows(node: Tensor, sizes: LoopSizes) -> bool:
    """Say whether a loop is like a batch of loops on a few numbers, which is what `jax.vmap` makes of one."""
    if dynamic_in([x.shape for x in (*node.inputs, *nested_nodes(node))]):
        return False
    return 1 < sizes.widest <= _SHORT_ROW and sizes.terms <= _FEW_TERMS * sizes.rows


def choose_grouping(node: Tensor, sizes: LoopSizes) -> Grouping | None:
    """Give each CPU a group of rows, or several if that lets a group's stacks stay in its cache.

    If a row takes only a few ops, groups are so small that their carries stay in registers.
    """
    if is_dynamic(sizes.rows):
        return None
    sizes = LoopSizes(*map(hint, sizes))
    cpus, lanes = machine_cpus(), target().vector_bytes // 4
    cycles = (sizes.terms / 2 + sizes.elements) / lanes
    if sizes.steps * cycles < target().threaded:
        return None
    if _has_short_rows(node, sizes) and (rows := lanes_for(sizes.rows, sizes.largest)):
        return Grouping(rows, cache_bytes() // 2, lanes=True)
    if is_small(node.attrs["loop"].body):
        return None
    if sizes.shared_bytes > cache_bytes():  # threads had better divide the weights
        return None
    few_ops = not sizes.terms and sizes.widest == 1 and sizes.elements <= _FEW_OPS * sizes.rows
    if few_ops and sizes.rows >= _IN_REGISTERS * lanes * cpus:
        fitting = range(_IN_REGISTERS * lanes, _IN_REGISTERS * lanes // 2, -lanes)
        return Grouping(next((n for n in fitting if sizes.rows % n == 0), fitting[0]), cache_bytes() // 2)
    most = sizes.rows // (_TILE_ROWS if sizes.terms else math.ceil(lanes / sizes.widest))
    cached = min(math.ceil(2 * sizes.stack_bytes / cache_bytes()), sizes.rows * sizes.widest // _PER_STEP)
    groups = min(most, math.ceil(max(cached, 1) / cpus) * cpus)
    if groups < 2 or (groups < cpus and cycles > 4 * groups * target().threaded):
        return None
    even = (
        n for n in range(groups, min(most, groups + groups // 3) + 1) if sizes.rows % n == 0 and n % cpus == 0
    )
    return Grouping(math.ceil(sizes.rows / next(even, groups)), cache_bytes() // 2 if groups >= cpus else 0)
