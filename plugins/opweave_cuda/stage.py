"""A program for the GPU alone, as a list of launches on one stream."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opweave.backend import Life, lay_out
from opweave.backend import Buffer
from opweave.backend import Program
from opweave_cpu.codegen.kernel import error_for
from opweave_cuda import driver
from opweave_cuda import kernels
from opweave_cuda.launches import Launch, launches_for
from opweave.backend import Arena, Mirror, rounded, uploaded


class Tape:
    """`start` changes no variable, and raises any fault. `commit` cannot fail."""

    def __init__(self, program: Program, arena: Arena, *, fuse: bool) -> None:
        self.launches, self._arena = launches_for(program, driver.limits(), fuse=fuse), arena
        self._runs = [
            driver.launcher(kernels.compiled(one.source), one.blocks, one.threads) for one in self.launches
        ]
        uses: dict[Buffer, list[int]] = {}
        for number, launch in enumerate(self.launches):
            for buffer, *_ in launch.source.arguments:
                uses.setdefault(buffer, []).append(number)
        work = {
            b: Life(rounded(b.nbytes), found[0], found[-1]) for b, found in uses.items() if b.role == "work"
        }
        self._offsets, self.nbytes = lay_out(work)
        self._constants = {b: uploaded(b.owner) for b in uses if b.role == "constant"}
        self._variables = list(dict.fromkeys(b.owner for b in uses if b.role in ("variable", "update")))
        self._swapped = [b.owner for b in uses if b.role == "update"]
        self._updated = dict(program.updates).keys() & self._variables
        self._faults = [fault for launch in self.launches for fault in launch.source.faults]
        self._clear = np.zeros(2 * len(self._faults) + 1, np.int64)
        self._status = uploaded(self._clear)

    def start(self, feeds: Sequence[Any], results: Sequence[Any], mark: Callable[[], None]) -> None:
        """The arrays are flat and on the GPU. `mark` is called after each launch."""
        mirrors = {variable: Mirror.of(variable) for variable in self._variables}
        self._changing = {
            "input": feeds,
            "result": results,
            "variable": {variable: mirror.buffers[0] for variable, mirror in mirrors.items()},
            "update": {variable: mirrors[variable].spare() for variable in self._swapped},
        }
        if self._faults:
            driver.upload(self._status, self._clear)
        self._launch(mark, commits=False)
        if self._faults and (status := driver.download(self._status, self._clear.copy())).any():
            first = int(np.flatnonzero(status[::2])[0])
            raise error_for(self._faults[first], int(status[2 * first + 1]))

    def commit(self, mark: Callable[[], None]) -> None:
        for variable in self._updated:  # first, so that Ctrl-C cannot leave the host with a stale value
            variable.mirror.ahead = True
        self._launch(mark, commits=True)
        for variable in self._swapped:
            variable.mirror.buffers.reverse()
        self._changing = {}

    def _launch(self, mark: Callable[[], None], *, commits: bool) -> None:
        if self not in self._arena.views:
            self._arena.views[self] = list(self._arguments())
        for launch, run, arguments in zip(self.launches, self._runs, self._arena.views[self], strict=True):
            if launch.commits == commits:
                run(*[self._changed(*one) if type(one) is tuple else one for one in arguments])
                mark()

    def _arguments(self) -> Iterator[list[Any]]:
        """For each launch its arrays, or for one that differs from call to call, a tuple for `_changed`."""
        faults = 0
        for launch in self.launches:
            status = driver.at(
                driver.address_of(self._status) + 16 * faults,
                (2 * len(launch.source.faults) + 1,),
                np.dtype(np.int64),
                self._status,
            )
            yield [status, *(self._argument(*key) for key in launch.source.arguments)]
            faults += len(launch.source.faults)

    def _argument(self, buffer: Buffer, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
        if buffer.role == "work":
            return self._arena.view(self._offsets[buffer], shape, dtype)
        if buffer.role == "constant":
            return _viewed(self._constants[buffer], dtype, shape)
        return buffer, dtype, shape

    def _changed(self, buffer: Buffer, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
        return _viewed(self._changing[buffer.role][buffer.owner], dtype, shape)  # type: ignore[index]


def _viewed(flat: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    return (
        flat
        if flat.dtype == dtype and flat.shape == shape
        else driver.at(driver.address_of(flat), shape, dtype, flat)
    )


def listings(launch: Launch) -> dict[str, str]:
    found = {"numba.cuda": launch.source.text}
    if not driver.simulated():
        found["PTX"] = next(iter(kernels.compiled(launch.source).inspect_asm().values()))
    return found
