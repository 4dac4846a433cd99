"""A function's plans: one for each set of feed shapes, and of values that decide a shape."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from opweave import registry
from opweave.compiler.program import Program
from opweave.compiler.rewrite import rewritten
from opweave.compiler.specialise import Specialiser, Wanted
from opweave.execution.feeds import named_sizes
from opweave.execution.timings import Kernel
from opweave.graph.collector import young_collections_only
from opweave.graph.tensor import Tensor

MAX_PLANS = 256
Arrays = tuple[np.ndarray, ...]


class Executable(Protocol):
    """What a device makes of a program."""

    kernels: Sequence[Kernel]
    arena_bytes: int

    def run(self, feeds: tuple[Any, ...]) -> Arrays | None: ...
    def run_timed(self, feeds: tuple[Any, ...]) -> tuple[Arrays | None, list[float]]: ...


@dataclass(frozen=True)
class Plan:
    executable: Executable
    shapes: Mapping[Tensor, tuple[int, ...]]
    whole: bool  # the feeds' shapes alone lead to it


@dataclass(frozen=True)
class _Segment:
    """The part of a plan that must run before the rest can be planned."""

    executable: Executable
    specialiser: Specialiser
    wanted: Wanted


class Plans:
    def __init__(self, written: Program, device: str, fuse: bool) -> None:
        self.written, self.fuse = written, fuse
        self.compile_seconds = 0.0
        self._device = device
        self._shared: dict[str, Any] = {}
        self._cache: OrderedDict[Hashable, Plan | _Segment] = OrderedDict()

    def find(self, feeds: Arrays) -> tuple[Plan, Arrays]:
        """The plan for these feeds, and what to run it on: the feeds, then what earlier segments gave."""
        key: Hashable = tuple([array.shape for array in feeds])
        stage = self._cached(key)
        if stage is None:
            shapes, inputs = [array.shape for array in feeds], self.written.inputs
            stage = self._make(key, Specialiser(inputs, shapes, named_sizes(inputs, shapes)), whole=True)
        while isinstance(stage, _Segment):
            wanted, results = stage.wanted, stage.executable.run(feeds)
            assert results is not None
            needed, carried = results[: len(wanted.needs)], results[len(wanted.needs) :]
            if wanted.host is None:
                found: Sequence[np.ndarray] = needed
                key, feeds = (key, found[0].tobytes()), (*feeds, *carried)
            else:
                found = wanted.run_host(needed)
                key, feeds = (key, tuple(array.shape for array in found)), (*feeds, *carried, *found)
            stage = self._cached(key) or self._make(
                key, stage.specialiser.knowing(wanted, found), whole=False
            )
        return stage, feeds

    def _cached(self, key: Hashable) -> Plan | _Segment | None:
        if key in self._cache:
            self._cache.move_to_end(key)
        return self._cache.get(key)

    @young_collections_only()
    def _make(self, key: Hashable, specialiser: Specialiser, *, whole: bool) -> Plan | _Segment:
        started = time.perf_counter()
        stage: Plan | _Segment
        try:
            program = specialiser.specialise(self.written)
        except Wanted as wanted:
            stage = _Segment(
                self._build(specialiser.segment(wanted)), specialiser, wanted.with_traceback(None)
            )
        else:
            stage = Plan(self._build(program), specialiser.shapes(), whole)
        self._cache[key] = stage
        if len(self._cache) > MAX_PLANS:
            self._cache.popitem(last=False)
        self.compile_seconds += time.perf_counter() - started
        return stage

    def _build(self, program: Program) -> Executable:
        return registry.load(registry.DEVICES, self._device)(rewritten(program), self._shared, fuse=self.fuse)
