"""What tools are told about the fused groups of a plan."""

from __future__ import annotations

import operator
import textwrap
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opweave.graph.tensor import Tensor
from opweave.ir.buffers import Buffer, Current, Input, Result, Update
from opweave.ir.nests import Item, Nest, OpCall
from opweave.ir.primitives import BARRIER, GATHER
from opweave.ir.printer import listing
from opweave.ir.regions import bodies_of

HOST = "host"  # in the place of a device, for an op in plain Python
Listings = Callable[[], dict[str, str]]


class Memory(NamedTuple):
    """A buffer that a kernel reads or writes."""

    key: int  # the same for every kernel of the plan that uses it
    role: str  # input, variable, constant, result, update or work
    position: int | None  # among the function's inputs or results
    tensor: Tensor | None  # as written; it may lie inside a composite
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    tile_buffer: bool  # only a few rows of it exist at a time, in a thread's cache
    cached: bool = False  # it stays from one call to the next


class Footprint(NamedTuple):
    reads: tuple[Memory, ...]
    writes: tuple[Memory, ...]


class Sample(NamedTuple):
    """The seconds of each kernel in one call."""

    busy: np.ndarray  # (threads, kernels)
    shares: np.ndarray  # of the wall-clock time, so that they add up to that of the call


@dataclass(frozen=True, eq=False)
class Kernel:
    """One fused group of a plan."""

    tensors: tuple[Tensor, ...]  # what it computes, in the graph as written; may lie inside composites
    flops: int  # of its contraction, or 0
    phase: int  # kernels of one phase run side by side, or row by row in turns
    device: str
    # Its steps, and what the device made of them, by language. This compiles it again.
    code: Listings = field(repr=False)
    _find_footprint: Callable[[], Footprint] = field(repr=False)
    _title: str = ""

    @property
    def label(self) -> str:
        """The names of its ops, such as `matmul + add + relu`."""
        return self._title or " + ".join(dict.fromkeys(tensor.op.name for tensor in self.tensors)) or "copy"

    @cached_property
    def _footprint(self) -> Footprint:
        return self._find_footprint()

    @property
    def reads(self) -> tuple[Memory, ...]:
        return self._footprint.reads

    @property
    def writes(self) -> tuple[Memory, ...]:
        return self._footprint.writes


def describe(
    items: Sequence[Item],
    device: str,
    listings: Listings = dict,
    *,
    phase: int = 0,
    tile_buffers: Container[Buffer] = (),
    cached: Container[Buffer] = (),
) -> Kernel:
    """Return the description of one kernel that runs these items. `listings` gives the device's own code."""

    def footprint() -> Footprint:
        reads: dict[Buffer, None] = {}
        writes: dict[Buffer, None] = {}
        for item in items:  # what one item passes to the next is not read from outside
            reads |= {a.buffer: None for a in item.accesses if not a.writes and a.buffer not in writes}
            writes |= {a.buffer: None for a in item.accesses if a.writes}
        return Footprint(
            *(tuple(_memory(b, b in tile_buffers, b in cached) for b in side) for side in (reads, writes))
        )

    def code() -> dict[str, str]:
        return {"steps": "\n".join(map(_steps, items)), **listings()}

    first = items[0]
    tensors = tuple(dict.fromkeys([tensor for item in items for tensor in _written_tensors(item)]))
    contraction = first.contraction if isinstance(first, Nest) else None
    flops = (
        (4 if contraction.in_pairs else 2) * first.points if isinstance(first, Nest) and contraction else 0
    )
    device = HOST if isinstance(first, OpCall) and first.op.kind == HOST else device
    return Kernel(tensors, flops, phase, device, code, footprint)


def _steps(item: Item) -> str:
    """List an item, and after a loop or a branch its bodies."""
    bodies = bodies_of(item.node) if isinstance(item, OpCall) else ()
    return "\n".join([listing(item), *(f"body:\n{textwrap.indent(listing(body), '  ')}" for body in bodies)])


def _written_tensors(item: Item) -> list[Tensor]:
    # A view costs nothing beside other work, and a barrier's copy counts for its reader.
    work = [t for t in item.tensors if t.op not in (GATHER, BARRIER)]
    work = work or [t for t in item.tensors if t.op is BARRIER] or list(item.tensors)
    written = [tensor.info.written for tensor in sorted(work, key=operator.attrgetter("serial"))]
    return [tensor for tensor in written if tensor is not None]


def _memory(buffer: Buffer, tile_buffer: bool, cached: bool) -> Memory:
    role, tensor = buffer.role, buffer.tensor
    position = role.position if isinstance(role, Input | Result) else None
    written = None if tensor is None else tensor.info.written
    # Scratch and unread results belong to a node with several results, which has no one shape.
    shape = (buffer.size,) if tensor is None or tensor.specs is not None else tensor.shape
    written = role.variable if isinstance(role, Current | Update) else written
    return Memory(
        id(buffer), role.name, position, written, shape, buffer.dtype.name, buffer.nbytes, tile_buffer, cached
    )
