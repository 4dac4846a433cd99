"""A forward and a backward function that a framework calls in turn, shown as one."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opweave import Function, Kernel, Memory, NumericsError, Tensor, Timings, Variable, walk
from opweave_inspector.errors import RefusedError


class Passes:
    """It answers what a `Function` does. Residuals are neither inputs nor results here."""

    def __init__(self, backward: Function) -> None:
        assert backward.handover is not None
        self.forward, self._backward = backward.handover.forward, weakref.ref(backward)
        self.residuals = backward.handover.residuals
        self.name, self.device = self.forward.name, backward.device
        self.updates: dict[Variable, Tensor] = {**self.forward.updates, **backward.updates}
        self.inputs = [*self.forward.inputs, *(x for x in backward.inputs if x not in self.residuals)]
        results = [n for n in range(len(self.forward.outputs)) if n not in backward.handover.positions]
        self.outputs = [*(self.forward.outputs[n] for n in results), *backward.outputs]
        names = self.forward.output_names
        self.output_names = [*(names[n] for n in results), *backward.output_names]
        self._positions = {
            role: {tensor: position for position, tensor in enumerate(tensors)}
            for role, tensors in (("input", self.inputs), ("result", self.outputs))
        }
        self._kernels: dict[tuple[Kernel, ...], list[Kernel]] = {}

    @property
    def is_alive(self) -> bool:
        return self._backward() is not None

    @property
    def backward(self) -> Function:
        if (function := self._backward()) is None:
            raise RefusedError(f"{self.name} cannot be run")
        return function

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys([*self.forward.variables, *self.backward.variables]))

    @property
    def failure(self) -> NumericsError | None:
        return self.forward.failure or self.backward.failure

    @property
    def profiler(self) -> Any:
        return self.forward.profiler

    def computing(self, tensors: Sequence[Tensor]) -> Function:
        """Return the function whose feeds these tensors need."""
        return self.forward if set(self.backward.inputs).isdisjoint(walk(tensors)) else self.backward

    def timings(self) -> Timings:
        return self.joined(self.forward.timings(), self.backward.timings())

    def joined(self, first: Timings, second: Timings) -> Timings:
        timed = [*first.kernels, *second.kernels]
        key = tuple(part.kernels[0][0] for part in (first, second) if part.kernels)
        if key not in self._kernels:  # a plan is known by the identity of its kernels
            self._kernels = dict([*self._kernels.items(), (key, self._in_turn(first, second))][-4:])
        return Timings(
            first.calls,
            first.seconds + second.seconds,
            first.compile_seconds + second.compile_seconds,
            first.step_seconds + second.step_seconds,
            kernels=[
                (kernel, seconds) for kernel, (_, seconds) in zip(self._kernels[key], timed, strict=True)
            ],
            shapes={**first.shapes, **second.shapes},
            arena_bytes=first.arena_bytes + second.arena_bytes,
            step_p95=first.step_p95 + second.step_p95,
            kernel_p95=[*first.kernel_p95, *second.kernel_p95],
            samples=min((part.samples for part in (first, second) if part.kernels), default=0),
            last=_one_sample([part.last for part in (first, second) if part.kernels]),
        )

    def _in_turn(self, first: Timings, second: Timings) -> list[Kernel]:
        later = max((kernel.phase for kernel, _ in first.kernels), default=0) + 1
        return [
            replace(kernel, phase=kernel.phase + shift, _find_footprint=partial(self._footprint, f, kernel))
            for f, timings, shift in ((self.forward, first, 0), (self.backward, second, later))
            for kernel, _ in timings.kernels
        ]

    def _footprint(self, function: Function, kernel: Kernel) -> Any:
        reads, writes = (
            tuple(self._memory(function, m) for m in side) for side in (kernel.reads, kernel.writes)
        )
        return kernel._footprint._replace(reads=reads, writes=writes)

    def _memory(self, function: Function, memory: Memory) -> Memory:
        """A residual is one piece of memory in both plans."""
        ends = function.inputs if memory.role == "input" else function.outputs
        if memory.position is None or memory.position >= len(ends):
            return memory._replace(position=None)
        tensor = self.residuals.get(ends[memory.position], ends[memory.position])
        for role, positions in self._positions.items():
            if tensor in positions and (role == memory.role or tensor is not ends[memory.position]):
                return memory._replace(key=tensor.serial, role=role, position=positions[tensor])
        return memory._replace(key=tensor.serial, role="work", position=None, tensor=tensor)


Runnable = Function | Passes


def _one_sample(samples: Sequence[Any]) -> Any:
    if not samples or any(sample is None for sample in samples):
        return None
    threads = max(len(sample.busy) for sample in samples)
    busy = np.hstack([np.pad(sample.busy, ((0, threads - len(sample.busy)), (0, 0))) for sample in samples])
    return samples[0]._replace(busy=busy, shares=np.concatenate([sample.shares for sample in samples]))
