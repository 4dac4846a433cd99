"""The GPU's part of a call, as a list of launches on one stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from opweave.backend import Buffer, Context, Current, Input, Mirror, Program, Result, Stage, Update, describe
from opweave_cuda import driver, kernels
from opweave_cuda.launches import Launch, RegionLaunches, flattened, launches_for
from opweave_cuda.routines import Routine
from opweave_cuda.status import Status


class LaunchList(Stage):
    """To tools, a loop or a branch is one kernel."""

    def __init__(self, program: Program, context: Context) -> None:
        self._arena = context.arena
        self._launches = launches_for(program, driver.limits(), context.functions, fuse=context.fuse)
        self._status = Status(sum(len(launch.source.faults) for launch in flattened(self._launches)))
        self._routine = Routine(self._launches, self._status)
        self.arena_bytes = self._routine.nbytes
        self.kernels = [
            describe(one.items, "cuda", functools.partial(_listings, one)) for one in self._launches
        ]
        self._addresses: dict[Buffer, int] = {}  # during a call
        self._swapped: list[Mirror] = []

    def start(self, feeds: Sequence[Any], results: Sequence[Any], mark: Callable[[], None]) -> None:
        self._swapped = []
        self._addresses = self._routine.own_addresses(driver.address_of(self._arena.memory))
        for buffer in self._routine.outside:
            self._addresses[buffer] = driver.address_of(self._array_for(buffer, feeds, results))
        self._status.clear()
        try:
            self._launch(mark, commits=False)
        except BaseException:  # such as Ctrl-C: what is queued must end before the caller frees its arrays
            driver.stream().synchronize()
            raise
        self._status.raise_first()

    def commit(self, mark: Callable[[], None]) -> None:
        self._launch(mark, commits=True)
        for mirror in self._swapped:
            mirror.swap()

    def _array_for(self, buffer: Buffer, feeds: Sequence[Any], results: Sequence[Any]) -> Any:
        match buffer.role:
            case Input(position):
                return feeds[position]
            case Result(position):
                return results[position]
            case Current(variable):
                return Mirror.of(variable, self._arena.device).current
            case Update(variable):
                self._swapped.append(mirror := Mirror.of(variable, self._arena.device))
                return mirror.spare()
        raise AssertionError(f"{buffer} is the same at every call")

    def _launch(self, mark: Callable[[], None], *, commits: bool) -> None:
        for launch, step in zip(self._launches, self._routine.steps, strict=True):
            if launch.commits == commits:
                step.run([self._addresses[buffer] for buffer in step.buffers])
                mark()


def _listings(one: Launch | RegionLaunches) -> dict[str, str]:
    sources = [launch.source for launch in flattened([one])]
    found = {"numba.cuda": "\n\n".join(source.text for source in sources)}
    if not driver.simulated():
        texts = (next(iter(kernels.compiled(source).inspect_asm().values())) for source in sources)
        found["PTX"] = "\n\n".join(texts)
    return found
