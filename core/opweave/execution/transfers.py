"""Describes the parts of a staged call, and the transfers between them, as one list of kernels for tools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opweave.execution.device import Executable, Stage
from opweave.execution.kernels import Footprint, Kernel, Memory
from opweave.execution.partition import Part
from opweave.graph.tensor import Tensor
from opweave.ir.buffers import Input, Result, Temporary
from opweave.ir.program import Program
from opweave.registry import HOST_DEVICE

TRANSFER = "transfer"  # stands in the place of a kernel's device


@dataclass(frozen=True, eq=False)
class Copy:
    """A tensor of the whole program on one device."""

    tensor: Tensor
    device: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Copy) and self.tensor is other.tensor and self.device == other.device

    def __hash__(self) -> int:
        return hash((self.tensor, self.device))


class Description:
    def __init__(self, program: Program, parts: Sequence[tuple[Part, Stage | Executable]]) -> None:
        self.kernels: list[Kernel] = []
        self.firsts: list[int] = []  # the number of each part's first kernel
        self.transfers: dict[Copy, int] = {}  # the number of the transfer that makes each copy
        self._program, self._keys = program, dict[Copy, int]()
        self._homes = dict.fromkeys(program.inputs, HOST_DEVICE)
        for part, built in parts:
            for tensor in part.needs:
                self._transfer(Copy(tensor, part.device.name))
            self.firsts.append(len(self.kernels))
            for kernel in built.kernels:
                self._add(part, kernel)
            self._homes.update(dict.fromkeys(part.gives, part.device.name))
        for tensor in program.outputs:
            self._transfer(Copy(tensor, HOST_DEVICE))

    def _add(self, part: Part, kernel: Kernel) -> None:
        """A part's inputs and results are other memory from the whole program's point of view."""

        def renamed(memory: Memory) -> Memory:
            ends = {Input.name: part.needs, Result.name: part.gives}.get(memory.role)
            return (
                memory if ends is None else self._memory(Copy(ends[memory.position or 0], part.device.name))
            )

        footprint = Footprint(tuple(map(renamed, kernel.reads)), tuple(map(renamed, kernel.writes)))
        self.kernels.append(replace(kernel, phase=len(self.kernels), _find_footprint=lambda: footprint))

    def _transfer(self, copy: Copy) -> None:
        home = self._homes[copy.tensor]
        if home == copy.device or copy in self.transfers:
            return
        source = Copy(copy.tensor, home if copy.device == HOST_DEVICE else HOST_DEVICE)
        self._transfer(source)
        self.transfers[copy] = number = len(self.kernels)
        footprint = Footprint((self._memory(source),), (self._memory(copy),))
        title = f"{source.device} → {copy.device}"
        self.kernels.append(Kernel((), 0, number, TRANSFER, dict, lambda: footprint, title))

    def _memory(self, copy: Copy) -> Memory:
        tensor, role, position = copy.tensor, Temporary.name, None
        for name, ends in ((Result.name, self._program.outputs), (Input.name, self._program.inputs)):
            found = [
                number for number, end in enumerate(ends) if end is tensor and copy.device == HOST_DEVICE
            ]
            role, position = (name, found[0]) if found else (role, position)
        key, nbytes = self._keys.setdefault(copy, len(self._keys)), tensor.size * tensor.dtype.itemsize
        return Memory(
            key, role, position, tensor.info.written, tensor.shape, tensor.dtype.name, nbytes, False
        )
