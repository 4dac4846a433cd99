"""A plan's stages, and the transfers between them, as one list of kernels for tools."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from opweave.ir.printer import listing
from opweave.ir.program import Program
from opweave_cuda.launches import Launch
from opweave.execution.partition import Stage
from opweave_cuda.stage import Tape, listings
from opweave.execution.kernels import Kernel, Memory, described
from opweave.graph.tensor import Tensor

TRANSFER = "transfer"  # in the place of a device


class Description:
    def __init__(self, program: Program, stages: Sequence[tuple[Stage, Any]]) -> None:
        self.kernels: list[Kernel] = []
        self.firsts: list[int] = []  # the number of each stage's first kernel
        self.transfers: dict[tuple[Tensor, str], int] = {}  # by where a tensor goes
        self._program, self._keys = program, dict[tuple[Tensor, str], int]()
        homes = dict.fromkeys(program.inputs, "cpu")
        for stage, part in stages:
            for tensor in stage.needs:
                self._transfer(tensor, homes[tensor], stage.device)
            self.firsts.append(len(self.kernels))
            if isinstance(part, Tape):
                for launch in part.launches:
                    members = [described(item, 0, "cuda") for item in launch.items]
                    self._add(stage, members, functools.partial(_code, launch))
            else:
                for kernel in part.kernels:
                    self._add(stage, [kernel], kernel.code)
            homes.update(dict.fromkeys(stage.gives, stage.device))
        for tensor in program.outputs:
            self._transfer(tensor, homes[tensor], "cpu")

    def _add(self, stage: Stage, members: Sequence[Kernel], code: Callable[[], dict[str, str]]) -> None:
        def renamed(memory: Memory) -> Memory:
            ends = {"input": stage.needs, "result": stage.gives}.get(memory.role)
            return memory if ends is None else self._memory(ends[memory.position or 0], stage.device)

        writes = {m.key: m for kernel in members for m in map(renamed, kernel.writes)}
        reads = (m for kernel in members for m in map(renamed, kernel.reads) if m.key not in writes)
        tensors = tuple(dict.fromkeys(tensor for kernel in members for tensor in kernel.tensors))
        first, memory = members[0], (tuple(reads), tuple(writes.values()))
        self.kernels.append(
            Kernel(tensors, first.flops, len(self.kernels), first.device, code, lambda: memory)
        )

    def _transfer(self, tensor: Tensor, source: str, target: str) -> None:
        if source != target and (tensor, target) not in self.transfers:
            self.transfers[tensor, target] = len(self.kernels)
            ends = (self._memory(tensor, source),), (self._memory(tensor, target),)
            title = f"{source} → {target}"
            self.kernels.append(Kernel((), 0, len(self.kernels), TRANSFER, dict, lambda: ends, title))

    def _memory(self, tensor: Tensor, device: str) -> Memory:
        role, position = "work", None
        for name, ends in (("result", self._program.outputs), ("input", self._program.inputs)):
            found = [number for number, end in enumerate(ends) if end is tensor and device == "cpu"]
            role, position = (name, found[0]) if found else (role, position)
        key = self._keys.setdefault((tensor, device), len(self._keys))
        size = tensor.size * tensor.dtype.itemsize
        return Memory(key, role, position, tensor.place.written, tensor.shape, tensor.dtype.name, size, False)


def _code(launch: Launch) -> dict[str, str]:
    return {"steps": "\n\n".join(map(listing, launch.items)), **listings(launch)}
