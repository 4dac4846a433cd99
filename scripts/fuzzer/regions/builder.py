"""Grows a graph with bodies. The oracle runs a body's nodes on the values of one step or example."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fuzzer.bounded import Value, kind
from fuzzer.builder import Builder, require
from fuzzer.graphs import Body, Call, Enclosed, Ref
from fuzzer.regions.reference import example
from fuzzer.steps import STEPS, Step


class Counter(NamedTuple):
    """An integer that counts a loop's steps."""

    ref: Ref
    stop: int  # it is below this, and not negative


class Parameter(NamedTuple):
    ref: Ref
    outer: Ref | None  # what the region is given for it
    axis: int | None  # along which that is sliced


@dataclass
class Frame:
    """A body that is being drawn."""

    start: int  # the number of its first node
    runs: int  # the most steps or examples
    slices: str | None  # "scan" or "vmap", if it can take slices of new leaves
    parameters: list[Parameter] = field(default_factory=list)
    counter: Counter | None = None

    @property
    def operands(self) -> list[Ref | None]:
        return [parameter.outer for parameter in self.parameters]


class RegionBuilder(Builder):
    def __init__(self, rng: np.random.Generator, budget: int, largest: int, *, nans: bool) -> None:
        """All runs of a body together make tensors of up to about `largest` elements."""
        super().__init__(rng, budget, nans=nans)
        self.largest = largest
        self.frames: list[Frame] = []
        self.most_runs = 600 if self.chance(0.1) else 80  # of one body, which the oracle must repeat
        self.steps: Sequence[Step] = STEPS  # those that bodies are drawn from

    @property
    def in_body(self) -> bool:
        return bool(self.frames)

    def visible(self) -> list[Ref]:
        """The values that the next node may read."""
        return [Ref(number) for number, value in enumerate(self.values) if isinstance(value, Value)]

    def affords(self, runs: int, x: Ref) -> bool:
        """Whether a new body that works on `x` may run so many times."""
        runs *= math.prod(max(frame.runs, 1) for frame in self.frames)
        return runs <= self.most_runs and runs * max(self.budget, self[x].size) <= self.largest

    @contextlib.contextmanager
    def opened(self, runs: int = 1, slices: str | None = None) -> Iterator[Frame]:
        self.frames.append(Frame(len(self.values), runs, slices))
        try:
            yield self.frames[-1]
        finally:
            self.frames.pop()

    def parameter(self, frame: Frame, outer: Ref | Value, axis: int | None = None) -> Ref:
        """A parameter for `outer` or its slices, or one like a value that the region itself supplies."""
        value = self[outer] if isinstance(outer, Ref) else outer
        self.graph.nodes.append(Enclosed())
        self.values.append(value if axis is None else example(value, 0, axis))
        ref = Ref(len(self.values) - 1)
        frame.parameters.append(Parameter(ref, outer if isinstance(outer, Ref) else None, axis))
        return ref

    def closed(self, frame: Frame, results: Sequence[Ref]) -> Body:
        """Move the frame's calls into a body, out of reach of later steps. Its leaves stay outside."""
        nodes, parameters = self.graph.nodes, [parameter.ref for parameter in frame.parameters]
        calls = {n: node for n, node in enumerate(nodes) if n >= frame.start and isinstance(node, Call)}
        for number in [*calls, *(ref.number for ref in parameters)]:
            nodes[number], self.values[number] = Enclosed(), None
        return Body(parameters, calls, list(results))

    def leaf(self, array: Any, role: Any = None, indexes: int = 0) -> Ref:
        """Within a scan or a vmap, it may be a slice of a leaf that differs between steps or examples."""
        array = np.asarray(array)
        frames = [frame for frame in self.frames if frame.slices]
        if not frames or not self.chance(0.7 if kind(array.dtype) in "bi" else 0.35):
            return super().leaf(array, role, indexes)
        frame = self.one_of(frames)
        require(frame.runs * array.size <= 4 * self.largest and array.ndim < 5)
        axis = self.below(array.ndim + 1) if frame.slices == "vmap" and self.chance(0.3) else 0
        rows = np.stack([self._varied(array) for _ in range(frame.runs + 1)], axis)
        return self.parameter(frame, super().leaf(np.delete(rows, 0, axis), role, indexes), axis)

    def _varied(self, array: np.ndarray) -> np.ndarray:
        """An integer only moves towards 0, so that an index stays in range and a loop gets no longer."""
        if kind(array.dtype) in "iu":
            return array // self.rng.choice(np.array([1, 1, 2, 3, 100], array.dtype), array.shape)
        if kind(array.dtype) == "b":
            return array ^ (self.rng.random(array.shape) < 0.4)
        return (array * self.rng.uniform(-0.5, 1.5, array.shape)).astype(array.dtype)

    def region(self, function: str, *args: Any, **kwargs: Any) -> list[Ref]:
        found = self.call(f"region.{function}", *args, **kwargs)
        require(all(y.ndim <= 5 for y in self.values[found.number]))
        return [Ref(found.number, position) for position in range(len(self.values[found.number]))]

    def undo(self, count: int) -> None:
        super().undo(count)
        for frame in self.frames:
            frame.parameters[:] = [found for found in frame.parameters if found.ref.number < count]
