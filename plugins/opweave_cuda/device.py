"""The way from a rewritten program to a plan that runs on the GPU, and on the CPU where it must."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.backend import Program
from opweave_cpu.device import build as build_for_cpu
from opweave_cuda import driver
from opweave_cuda.arrays import CudaArray, borrowed
from opweave.backend import Description
from opweave.backend import Arena, rounded
from opweave.backend import Stage, stages_of
from opweave_cuda.stage import Tape
from opweave.backend import Sample
from opweave.backend import Tensor

Key = tuple[Tensor, str]  # a tensor on a device


def build(program: Program, shared: dict[str, Any], *, fuse: bool = True) -> Plan:
    driver.require()
    return Plan(program, shared, fuse)


vars(build).update(require=driver.require, borrowed=borrowed)


class Plan:
    def __init__(self, program: Program, shared: dict[str, Any], fuse: bool) -> None:
        self._program, self._arena = program, shared.setdefault("cuda arena", Arena())
        stages = stages_of(program, shared.get("default device", "cuda"))
        self._stages: list[tuple[Stage, Any]] = [
            (
                s,
                Tape(s.program, self._arena, fuse=fuse)
                if s.device == "cuda"
                else build_for_cpu(s.program, shared, fuse=fuse),
            )
            for s in stages
        ]
        # What passes between stages lies after the work of any of them.
        self.arena_bytes = max((part.nbytes for _, part in self._stages if isinstance(part, Tape)), default=0)
        self._offsets: dict[Tensor, int] = {}
        for tensor in (t for stage in stages if stage.device == "cuda" for t in (*stage.needs, *stage.gives)):
            if tensor not in self._offsets:
                self._offsets[tensor] = self.arena_bytes
                self.arena_bytes += rounded(tensor.size * tensor.dtype.itemsize)
        self._arena.reserve(self.arena_bytes)
        self._description = Description(program, self._stages)
        self.kernels = self._description.kernels

    def run(self, feeds: tuple[Any, ...]) -> tuple[Any, ...] | None:
        return self._run(feeds, None) if self._fits(feeds) else None

    def run_timed(self, feeds: tuple[Any, ...]) -> tuple[tuple[Any, ...] | None, Sample]:
        clock = _Clock(len(self.kernels))
        results = self._run(feeds, clock) if self._fits(feeds) else None
        seconds = clock.seconds()
        return results, Sample(seconds[None], seconds)

    def _fits(self, feeds: tuple[Any, ...]) -> bool:
        return len(feeds) == len(self._program.inputs) and all(
            (
                type(feed) is CudaArray
                or (type(feed) is np.ndarray and feed.flags.c_contiguous and feed.flags.aligned)
            )
            and (feed.shape, feed.dtype) == (x.shape, x.dtype)
            for feed, x in zip(feeds, self._program.inputs, strict=True)
        )

    def _run(self, feeds: tuple[Any, ...], clock: _Clock | None) -> tuple[Any, ...]:
        values: dict[Key, Any] = {}
        for x, feed in zip(self._program.inputs, feeds, strict=True):
            values |= {(x, "cuda"): feed.flat()} if isinstance(feed, CudaArray) else {(x, "cpu"): feed}
        # Whoever feeds from the GPU gets the results there. Their stream may still be writing the feeds.
        if lent := any(isinstance(feed, CudaArray) for feed in feeds):
            driver.module().synchronize()
        own = set(self._program.outputs) if lent else set()

        def bring(tensor: Tensor, device: str) -> Any:
            if (tensor, device) not in values:
                started = time.perf_counter()
                if device == "cpu":
                    values[tensor, device] = driver.download(
                        values[tensor, "cuda"], np.empty(tensor.shape, tensor.dtype)
                    )
                else:
                    values[tensor, device] = self._room(tensor, own=tensor in own)
                    driver.upload(values[tensor, device], values[tensor, "cpu"])
                if clock and (number := self._description.transfers.get((tensor, device))) is not None:
                    clock.on_host(number, [time.perf_counter() - started])
            return values[tensor, device]

        def marker(first: int) -> Callable[[], None]:
            return clock.marker(first) if clock else lambda: None

        for (stage, part), first in zip(self._stages, self._description.firsts, strict=True):
            given = [bring(tensor, stage.device) for tensor in stage.needs]
            if isinstance(part, Tape):
                found = [self._room(tensor, own=tensor in own) for tensor in stage.gives]
                part.start(given, found, marker(first))
            elif clock:
                found, sample = part.run_timed(_exact(given, stage.needs))
                clock.on_host(first, sample.shares)
            else:
                found = part.run(_exact(given, stage.needs))
            values.update(
                ((tensor, stage.device), array) for tensor, array in zip(stage.gives, found, strict=True)
            )
        results = self._results(bring, lent)
        for (_, part), first in zip(self._stages, self._description.firsts, strict=True):
            if isinstance(part, Tape):
                part.commit(marker(first + sum(not launch.commits for launch in part.launches)))
        driver.stream().synchronize()
        return results

    def _results(self, bring: Callable[[Tensor, str], Any], lent: bool) -> tuple[Any, ...]:
        """Each in memory of its own, even one that is listed twice or is a feed."""
        results, taken = [], set(self._program.inputs)
        for y in self._program.outputs:
            array = bring(y, "cuda" if lent else "cpu")
            if y in taken and lent:
                array, source = self._room(y, own=True), array
                array.copy_to_device(source, stream=driver.stream())
            elif y in taken:
                array = array.copy()
            results.append(CudaArray(driver.address_of(array), y.shape, y.dtype, array) if lent else array)
            taken.add(y)
        return tuple(results)

    def _room(self, tensor: Tensor, *, own: bool) -> Any:
        if own:
            return driver.allocate((tensor.size,), tensor.dtype)
        views = self._arena.views.setdefault(self, {})
        if tensor not in views:
            views[tensor] = self._arena.view(self._offsets[tensor], (tensor.size,), tensor.dtype)
        return views[tensor]


def _exact(arrays: Sequence[np.ndarray], tensors: Sequence[Tensor]) -> tuple[np.ndarray, ...]:
    """Equal dtypes may differ in their scalar type, which the CPU's tape compares."""
    return tuple(array.view(tensor.dtype) for array, tensor in zip(arrays, tensors, strict=True))


class _Clock:
    """Kernels' times from events on the stream, which are read only once all have happened."""

    def __init__(self, count: int) -> None:
        self._seconds = np.zeros(count)
        self._runs: list[tuple[int, list[Any]]] = []

    def marker(self, first: int) -> Callable[[], None]:
        self._runs.append((first, events := [driver.mark()]))
        return lambda: events.append(driver.mark())

    def on_host(self, first: int, seconds: Any) -> None:
        self._seconds[first : first + len(seconds)] = seconds

    def seconds(self) -> np.ndarray:
        for first, events in self._runs:
            self.on_host(first, list(map(driver.seconds_between, events, events[1:])))
        return self._seconds
