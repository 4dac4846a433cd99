"""The GPU's part of a call, as a list of launches on one stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opweave.backend import (
    Buffer,
    Constant,
    Context,
    Current,
    Input,
    Life,
    Mirror,
    Program,
    Result,
    Stage,
    Update,
    aligned_size,
    describe,
    lay_out,
)
from opweave_cuda import driver, kernels
from opweave_cuda.launches import Launch, launches_for
from opweave_cuda.source import Argument


class LaunchList(Stage):
    def __init__(self, program: Program, context: Context) -> None:
        self._arena = context.arena
        self._launches = launches_for(program, driver.limits(), context.functions, fuse=context.fuse)
        self._runs = [
            driver.launcher(kernels.compiled(one.source), one.blocks, one.threads) for one in self._launches
        ]
        self.kernels = [
            describe(one.items, "cuda", functools.partial(_listings, one)) for one in self._launches
        ]
        uses: dict[Buffer, list[int]] = {}
        for number, launch in enumerate(self._launches):
            for argument in launch.source.arguments:
                uses.setdefault(argument.buffer, []).append(number)
        lives = {
            b: Life(aligned_size(b.nbytes), found[0], found[-1]) for b, found in uses.items() if b.temporary
        }
        self._offsets, self.arena_bytes = lay_out(lives)
        self._constants = {b: driver.uploaded(b.role.array) for b in uses if isinstance(b.role, Constant)}
        self._changing = [b for b in uses if not b.temporary and b not in self._constants]
        self._arrays: dict[Buffer, Any] = {}  # for those, during a call
        self._swapped: list[Mirror] = []
        self._faults = [fault for launch in self._launches for fault in launch.source.faults]
        self._clear = np.zeros(2 * len(self._faults) + 1, np.int64)
        self._status = driver.uploaded(self._clear)

    def start(self, feeds: Sequence[Any], results: Sequence[Any], mark: Callable[[], None]) -> None:
        self._swapped = []
        self._arrays = {buffer: self._array_for(buffer, feeds, results) for buffer in self._changing}
        if self._faults:
            driver.upload(self._status, self._clear)
        self._launch(mark, commits=False)
        if self._faults and (status := driver.download(self._status, self._clear.copy())).any():
            first = int(np.flatnonzero(status[::2])[0])
            raise self._faults[first].error(int(status[2 * first + 1]))

    def commit(self, mark: Callable[[], None]) -> None:
        self._launch(mark, commits=True)
        for mirror in self._swapped:
            mirror.swap()
        self._arrays = {}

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
        if self not in self._arena.views:
            self._arena.views[self] = list(self._arguments())
        for launch, run, arguments in zip(self._launches, self._runs, self._arena.views[self], strict=True):
            if launch.commits == commits:
                run(
                    *[
                        _viewed(self._arrays[one.buffer], one) if type(one) is Argument else one
                        for one in arguments
                    ]
                )
                mark()

    def _arguments(self) -> Iterator[list[Any]]:
        """Yield each launch's arrays. One that differs from call to call stays an `Argument`."""
        faults = 0
        for launch in self._launches:
            count = len(launch.source.faults)
            status = self._arena.device.view(self._status, 16 * faults, (2 * count + 1,), self._clear.dtype)
            yield [status, *map(self._fixed_array, launch.source.arguments)]
            faults += count

    def _fixed_array(self, argument: Argument) -> Any:
        if argument.buffer.temporary:
            return self._arena.view(self._offsets[argument.buffer], argument.shape, argument.dtype)
        return (
            _viewed(self._constants[argument.buffer], argument)
            if argument.buffer in self._constants
            else argument
        )


def _viewed(flat: Any, argument: Argument) -> Any:
    if flat.dtype == argument.dtype and flat.shape == argument.shape:
        return flat
    return driver.at(driver.address_of(flat), argument.shape, argument.dtype, flat)


def _listings(launch: Launch) -> dict[str, str]:
    found = {"numba.cuda": launch.source.text}
    if not driver.simulated():
        found["PTX"] = next(iter(kernels.compiled(launch.source).inspect_asm().values()))
    return found
