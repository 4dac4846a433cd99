"""Runs a program that several devices share: each part in turn, with transfers between them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.errors import PluginError
from opweave.execution.device import Arrays, Context, Device, DeviceArray, Executable, Stage
from opweave.execution.kernels import Sample
from opweave.execution.memory import aligned_size
from opweave.execution.partition import Part
from opweave.execution.transfers import Copy, Description
from opweave.graph.tensor import Tensor
from opweave.ir.program import Program
from opweave.registry import HOST_DEVICE


class StagedExecutable:
    dynamic = ()  # a plan with several devices is for one set of sizes

    def __init__(self, program: Program, parts: Sequence[Part], contexts: Mapping[str, Context]) -> None:
        self.program, self.contexts = program, contexts
        self.parts = [(part, _built(part, contexts[part.device.name])) for part in parts]
        self.description = Description(program, self.parts)
        self.kernels = self.description.kernels
        # What passes between a device's parts lies in its arena, after the working memory of any of them.
        self._offsets: dict[Copy, int] = {}
        ends: dict[str, int] = defaultdict(int)
        stages = [(part, built) for part, built in self.parts if isinstance(built, Stage)]
        for part, stage in stages:
            ends[part.device.name] = max(ends[part.device.name], aligned_size(stage.arena_bytes))
        for part, _ in stages:
            for copy in (Copy(tensor, part.device.name) for tensor in (*part.needs, *part.gives)):
                if copy not in self._offsets:
                    self._offsets[copy] = ends[copy.device]
                    ends[copy.device] += aligned_size(copy.tensor.size * copy.tensor.dtype.itemsize)
        for name, nbytes in ends.items():
            contexts[name].arena.reserve(nbytes)
        self.arena_bytes = sum(ends.values())

    def resize(self, numbers: Sequence[Any]) -> None:
        assert not numbers

    def run(self, feeds: Arrays) -> Arrays | None:
        return _Run(self, feeds, None).results() if self._fits(feeds) else None

    def run_timed(self, feeds: Arrays) -> tuple[Arrays | None, Sample]:
        clock = _Clock(len(self.kernels))
        results = _Run(self, feeds, clock).results() if self._fits(feeds) else None
        seconds = clock.seconds()
        return results, Sample(seconds[None], seconds)

    def _fits(self, feeds: Arrays) -> bool:
        def usable(feed: Any) -> bool:
            if isinstance(feed, DeviceArray):
                return feed.device.name in self.contexts
            return type(feed) is np.ndarray and feed.flags.c_contiguous and feed.flags.aligned

        return len(feeds) == len(self.program.inputs) and all(
            usable(feed) and (feed.shape, feed.dtype) == (x.shape, x.dtype)
            for feed, x in zip(feeds, self.program.inputs, strict=True)
        )

    def room(self, copy: Copy) -> Any:
        """Return the place in a device's arena for a tensor that passes between parts."""
        arena, tensor = self.contexts[copy.device].arena, copy.tensor
        views = arena.views.setdefault(self, {})
        if tensor not in views:
            views[tensor] = arena.view(self._offsets[copy], (tensor.size,), tensor.dtype)
        return views[tensor]


def _built(part: Part, context: Context) -> Stage | Executable:
    built = part.device.build(part.program, context)
    if part.device.name != HOST_DEVICE and not isinstance(built, Stage):
        raise PluginError(f"the build method of {part.device.title} must return a Stage, not {built!r}")
    return built


class _Run:
    """One call. It knows where each tensor has a copy by now."""

    def __init__(self, plan: StagedExecutable, feeds: Arrays, clock: _Clock | None) -> None:
        self._plan, self._clock = plan, clock
        self._arrays: dict[Copy, Any] = {}
        self._homes: dict[Tensor, str] = {}
        # Whoever feeds from a device gets the results there.
        self._lender = next((feed.device for feed in feeds if isinstance(feed, DeviceArray)), None)
        for x, feed in zip(plan.program.inputs, feeds, strict=True):
            if isinstance(feed, DeviceArray):
                self._made(Copy(x, feed.device.name), feed.flat())
            else:
                self._made(Copy(x, HOST_DEVICE), feed)
        for device in {feed.device for feed in feeds if isinstance(feed, DeviceArray)}:
            device.synchronize(everything=True)  # the caller's own work may still be writing the feeds

    def results(self) -> Arrays:
        started: list[tuple[Part, Stage, _Timeline]] = []
        for (part, built), first in zip(self._plan.parts, self._plan.description.firsts, strict=True):
            name = part.device.name
            given = [self._on(Copy(tensor, name)) for tensor in part.needs]
            if isinstance(built, Stage):
                found = [self._room(Copy(tensor, name)) for tensor in part.gives]
                timeline = self._clock.timeline(part.device, first) if self._clock else _UNTIMED
                built.start(given, found, timeline.resumed())
                started.append((part, built, timeline))
            else:
                found = self._run_on_host(built, part, given, first)
            for tensor, array in zip(part.gives, found, strict=True):
                self._made(Copy(tensor, name), array)
        results = self._own_results()
        for part, stage, timeline in started:
            for variable, _ in part.program.updates:  # first, so that Ctrl-C cannot leave a stale value
                variable.changed_on(part.device.name)
            stage.commit(timeline.resumed())
        for device in {part.device for part, _, _ in started}:
            device.synchronize()
        return results

    def _run_on_host(self, built: Executable, part: Part, given: Sequence[np.ndarray], first: int) -> Any:
        # Equal dtypes may differ in their scalar type, which the host compares.
        feeds = tuple(array.view(tensor.dtype) for array, tensor in zip(given, part.needs, strict=True))
        if self._clock is None:
            return built.run(feeds)
        found, sample = built.run_timed(feeds)
        self._clock.record(first, sample.shares)
        return found

    def _made(self, copy: Copy, array: Any) -> None:
        self._arrays[copy], self._homes[copy.tensor] = array, copy.device

    def _device(self, name: str) -> Device:
        return self._plan.contexts[name].arena.device

    def _on(self, copy: Copy) -> Any:
        """Return a tensor's array on a device. It goes from one device to another by way of the host."""
        if copy not in self._arrays:
            tensor, home = copy.tensor, self._homes[copy.tensor]
            source = self._on(Copy(tensor, home if copy.device == HOST_DEVICE else HOST_DEVICE))
            started = time.perf_counter()
            if copy.device == HOST_DEVICE:
                self._arrays[copy] = np.empty(tensor.shape, tensor.dtype)
                self._device(home).download(source, self._arrays[copy])
            else:
                self._arrays[copy] = self._room(copy)
                self._device(copy.device).upload(self._arrays[copy], source)
            if self._clock and (number := self._plan.description.transfers.get(copy)) is not None:
                self._clock.record(number, [time.perf_counter() - started])
        return self._arrays[copy]

    def _room(self, copy: Copy) -> Any:
        """Return memory for a copy. A result that the caller gets on the device needs memory of its own."""
        lender, tensor = self._lender, copy.tensor
        if lender and lender.name == copy.device and any(y is tensor for y in self._plan.program.outputs):
            return lender.allocate(tensor.size, tensor.dtype)
        return self._plan.room(copy)

    def _own_results(self) -> Arrays:
        """Return each result in memory of its own, even one that is listed twice or is a feed."""
        results, taken, lender = [], set(self._plan.program.inputs), self._lender
        for y in self._plan.program.outputs:
            array = self._on(Copy(y, lender.name if lender else HOST_DEVICE))
            if y in taken and lender:
                array, source = lender.allocate(y.size, y.dtype), array
                lender.copy(array, source)
            elif y in taken:
                array = array.copy()
            results.append(lender.lend(array, y.spec) if lender else array)
            taken.add(y)
        return tuple(results)


class _Timeline:
    """The moments before and after each kernel of one stage, on its device's clock."""

    def __init__(self, device: Device | None) -> None:
        self.device = device
        self.spans: list[tuple[Any, Any]] = []

    def resumed(self) -> Callable[[], None]:
        """Return what the stage calls after each of the kernels that it runs from now on."""
        if (device := self.device) is None:
            return lambda: None
        last = device.timestamp()

        def mark() -> None:
            nonlocal last
            self.spans.append((last, last := device.timestamp()))

        return mark


_UNTIMED = _Timeline(None)


class _Clock:
    """The time of each kernel in one call. Devices' timestamps are read only once all work has ended."""

    def __init__(self, count: int) -> None:
        self._seconds = np.zeros(count)
        self._timelines: list[tuple[Device, int, _Timeline]] = []

    def timeline(self, device: Device, first: int) -> _Timeline:
        self._timelines.append((device, first, timeline := _Timeline(device)))
        return timeline

    def record(self, first: int, seconds: Any) -> None:
        self._seconds[first : first + len(seconds)] = seconds

    def seconds(self) -> np.ndarray:
        for device, first, timeline in self._timelines:
            self.record(first, [device.seconds_between(*span) for span in timeline.spans])
        return self._seconds
