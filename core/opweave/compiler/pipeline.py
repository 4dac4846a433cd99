"""Every pass of the compiler, in order. None of them knows a device.

    graph --specialise--> program --optimise--> program --(a device's own passes)--> --lower--> block

Specialising stops and goes on where a shape depends on a value, so `execution.plans` drives it. A program
that uses several devices is partitioned after `optimise`, and each device lowers its own part.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from opweave.compiler.accumulations import accumulate_inside
from opweave.compiler.checks import check_finite
from opweave.compiler.fuse import fuse_nests, remove_dead_stores
from opweave.compiler.layouts import move_transposes, transpose_products
from opweave.compiler.lower import lower_to_nests
from opweave.compiler.precision import round_operands
from opweave.compiler.region_passes import hoist_from_loops, in_regions, prune_regions
from opweave.compiler.region_rules import simplify_regions
from opweave.compiler.rules import apply_rules
from opweave.compiler.scatters import sum_collisions_first
from opweave.compiler.stacking import stack_sums
from opweave.graph.indices import Axis
from opweave.ir.nests import Block, Nest
from opweave.ir.program import Program
from opweave.ir.verifier import verify
from opweave.modes import MODES

IR = TypeVar("IR")
Observer = Callable[[str, Any], None]
_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


def optimise(
    program: Program, *, checked: bool = False, unchecked: Collection[int] = (), precision: str | None = None
) -> Program:
    """Take a specialised program to the one that devices get. `checked` makes it fail on NaN and infinity.

    The outputs at the positions `unchecked` may hold those all the same.
    """
    program = after("specialise", program)
    program = after("prune regions", prune_regions(program))
    program = after("move transposes", move_transposes(in_regions(program, move_transposes)))
    program = after("accumulate inside", accumulate_inside(program))
    program = after("simplify regions", prune_regions(simplify_regions(program)))
    program = after("hoist from loops", hoist_from_loops(program))
    program = after("apply rules", apply_rules(in_regions(program, apply_rules)))
    program = after("transpose products", transpose_products(in_regions(program, transpose_products)))
    program = after("stack sums", stack_sums(program))
    if precision:
        program = after(
            "round operands", hoist_from_loops(round_operands(in_regions(program, round_operands)))
        )
    if checked:
        program = after("check finite", check_finite(program, unchecked))
    return after("sum collisions first", sum_collisions_first(in_regions(program, sum_collisions_first)))


def lower(
    program: Program,
    *,
    fuse: bool = True,
    fixed_axes: Callable[[Nest], Collection[Axis]] = lambda _: (),
    shared: Mapping[int, int] | None = None,
) -> Block:
    """Take a program to loop nests. `fixed_axes` names those of a nest that must not be split or merged.

    `shared` gives, for some outputs of a body, the input that lies in the same memory.
    """
    block = after("lower to nests", lower_to_nests(program, inline=fuse, shared=shared))
    if fuse:
        block = after("fuse nests", fuse_nests(block))
    block = after("remove dead stores", remove_dead_stores(block))
    return after("simplify axes", block.map_nests(lambda nest: nest.with_simpler_axes(fixed_axes(nest))))


def after(name: str, ir: IR) -> IR:
    """Return the result of the pass `name`, having shown it to the verifier and to any observer."""
    if MODES.verify and isinstance(ir, Program | Block):
        verify(ir, name)
    for observer in _observers.get():
        observer(name, ir)
    return ir


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Call `observer(name, ir)` after each pass of the plans that are made in the block."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)
