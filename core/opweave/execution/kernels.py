"""What tools are told about the fused groups of a plan."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from opweave.ir.printer import listing
from opweave.ir.nests import Buffer, Call, Nest
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import GATHER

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
    passing: bool  # only a few rows of it exist at a time, in a thread's cache
    kept: bool = False  # it stays from one call to the next


Memories = tuple[Memory, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """One fused group of a plan."""

    tensors: tuple[Tensor, ...]  # what it computes, in the graph as written; may lie inside composites
    flops: int  # of its contraction, or 0
    phase: int  # kernels of one phase run side by side, or row by row in turns
    device: str
    # Its steps, and what the device made of them, by language. This compiles it again.
    code: Listings = field(repr=False)
    _memory: Callable[[], tuple[Memories, Memories]] = field(repr=False)
    _title: str = ""

    @property
    def label(self) -> str:
        """The names of its ops, such as `matmul + add + relu`."""
        return self._title or " + ".join(dict.fromkeys(tensor.op.name for tensor in self.tensors)) or "copy"

    @cached_property
    def reads(self) -> Memories:
        return self._memory()[0]

    @cached_property
    def writes(self) -> Memories:
        return self._memory()[1]


def described(
    item: Nest | Call,
    phase: int,
    device: str,
    listings: Listings = dict,
    passing: Container[Buffer] = (),
    kept: Container[Buffer] = (),
) -> Kernel:
    def memories(writes: bool) -> Memories:
        buffers = dict.fromkeys(access.buffer for access in item.accesses if access.writes == writes)
        return tuple(_memory(buffer, buffer in passing, buffer in kept) for buffer in buffers)

    def code() -> dict[str, str]:
        return {"steps": listing(item), **listings()}

    work = [t for t in item.tensors if t.op is not GATHER] or item.tensors  # a view costs nothing
    written = (tensor.place.written for tensor in sorted(work, key=lambda tensor: tensor.serial))
    tensors = tuple(dict.fromkeys(tensor for tensor in written if tensor is not None))
    flops = 2 * item.points if isinstance(item, Nest) and item.product else 0
    device = HOST if isinstance(item, Call) and item.node.op.kind == HOST else device
    return Kernel(tensors, flops, phase, device, code, lambda: (memories(False), memories(True)))


def _memory(buffer: Buffer, passing: bool, kept: bool) -> Memory:
    role, tensor = buffer.role, buffer.tensor
    position = buffer.owner if role in ("input", "result") else None
    written, shape = (None, (buffer.size,)) if tensor is None else (tensor.place.written, tensor.shape)
    written = buffer.owner if role in ("variable", "update") else written
    return Memory(id(buffer), role, position, written, shape, buffer.dtype.name, buffer.nbytes, passing, kept)
