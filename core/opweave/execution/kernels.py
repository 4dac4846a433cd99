"""What tools are told about the fused groups of a plan."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from opweave.compiler.listing import listing
from opweave.compiler.nest import Buffer, Call, Nest
from opweave.graph.tensor import Tensor
from opweave.kinds.primitives import GATHER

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


@dataclass(frozen=True, eq=False)
class Kernel:
    """One fused group of a plan."""

    tensors: tuple[Tensor, ...]  # what it computes, in the graph as written; may lie inside composites
    flops: int  # of its contraction, or 0
    phase: int  # kernels of one phase run side by side, or row by row in turns
    device: str
    _item: Nest | Call = field(repr=False)
    _listings: Listings | None = field(repr=False)
    _passing: Container[Buffer] = field(repr=False)
    _kept: Container[Buffer] = field(repr=False)

    @property
    def label(self) -> str:
        """The names of its ops, such as `matmul + add + relu`."""
        return " + ".join(dict.fromkeys(tensor.op.name for tensor in self.tensors)) or "copy"

    @cached_property
    def reads(self) -> tuple[Memory, ...]:
        return self._memory(writes=False)

    @cached_property
    def writes(self) -> tuple[Memory, ...]:
        return self._memory(writes=True)

    def code(self) -> dict[str, str]:
        """Its steps, and what the device made of them, by language. This compiles it again."""
        return {"steps": listing(self._item), **(self._listings() if self._listings else {})}

    def _memory(self, *, writes: bool) -> tuple[Memory, ...]:
        buffers = dict.fromkeys(access.buffer for access in self._item.accesses if access.writes == writes)
        return tuple(
            Memory(
                id(b),
                b.role,
                b.owner if b.role in ("input", "result") else None,
                b.owner
                if b.role in ("variable", "update")
                else None
                if b.tensor is None
                else b.tensor.place.written,
                (b.size,) if b.tensor is None else b.tensor.shape,
                b.dtype.name,
                b.nbytes,
                b in self._passing,
                b in self._kept,
            )
            for b in buffers
        )


def described(
    item: Nest | Call,
    phase: int,
    device: str,
    listings: Listings | None = None,
    passing: Container[Buffer] = (),
    kept: Container[Buffer] = (),
) -> Kernel:
    work = [t for t in item.tensors if t.op is not GATHER] or item.tensors  # a view costs nothing
    written = (tensor.place.written for tensor in sorted(work, key=lambda tensor: tensor.serial))
    tensors = tuple(dict.fromkeys(tensor for tensor in written if tensor is not None))
    flops = 2 * item.points if isinstance(item, Nest) and item.product else 0
    on_host = isinstance(item, Call) and item.node.op.kind == HOST
    return Kernel(tensors, flops, phase, HOST if on_host else device, item, listings, passing, kept)
