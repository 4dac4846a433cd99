"""A program's launches, compiled and with their memory laid out. A stage has one, and so has each body."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from opweave.backend import Buffer, Constant, Input, Life, Result, aligned_size, lay_out
from opweave_cuda import driver, kernels
from opweave_cuda.launches import Launch, RegionLaunches
from opweave_cuda.regions import Region
from opweave_cuda.status import Status

_VIEWS_KEPT = 2  # of an argument: a variable or a carry takes turns in two buffers


class Routine:
    def __init__(self, launches: Sequence[Launch | RegionLaunches], status: Status) -> None:
        accesses = [access for one in launches for item in one.items for access in item.accesses]
        needed = {access.buffer for access in accesses if not access.writes or not access.buffer.temporary}
        self.steps = [
            _Kernel(one, status)
            if isinstance(one, Launch)
            else Region(one, [Routine(body, status) for body in one.bodies], status, needed)
            for one in launches
        ]
        uses: dict[Buffer, list[int]] = {}
        for number, step in enumerate(self.steps):
            for buffer in step.buffers:
                uses.setdefault(buffer, []).append(number)
        lives = {
            b: Life(aligned_size(b.nbytes), found[0], found[-1]) for b, found in uses.items() if b.temporary
        }
        self._offsets, self.nbytes = lay_out(lives)
        self._constants = {b: driver.uploaded(b.role.array) for b in uses if isinstance(b.role, Constant)}
        self._fixed = {buffer: driver.address_of(array) for buffer, array in self._constants.items()}
        self.outside = [b for b in uses if not b.temporary and b not in self._constants]
        self._inputs = {b: b.role.position for b in uses if isinstance(b.role, Input)}
        self._results = {b: b.role.position for b in uses if isinstance(b.role, Result)}

    def own_addresses(self, scratch: int) -> dict[Buffer, int]:
        """Return the addresses of all buffers but those `outside`, given that of `nbytes` of scratch."""
        return self._fixed | {buffer: scratch + offset for buffer, offset in self._offsets.items()}

    def reads(self, position: int) -> bool:
        return position in self._inputs.values()

    def run(self, inputs: Sequence[int], outputs: Sequence[int], scratch: int) -> None:
        """Launch a body, which has no variables."""
        addresses = self.own_addresses(scratch)
        addresses.update({buffer: inputs[position] for buffer, position in self._inputs.items()})
        addresses.update({buffer: outputs[position] for buffer, position in self._results.items()})
        for step in self.steps:
            step.run([addresses[buffer] for buffer in step.buffers])


class _Kernel:
    """`run` takes the addresses of `buffers`."""

    def __init__(self, launch: Launch, status: Status) -> None:
        source = launch.source
        self.buffers = tuple(argument.buffer for argument in source.arguments)
        self._launch = driver.launcher(kernels.compiled(source), launch.blocks, launch.threads)
        self._status, self._reports = status, status.share_for(source.faults)
        # The views own no memory, so they keep neither a feed nor an outgrown arena alive.
        self._views = [
            functools.lru_cache(_VIEWS_KEPT)(
                functools.partial(driver.at, shape=shape, dtype=dtype, owner=None)
            )
            for _, dtype, shape in source.arguments
        ]

    def run(self, addresses: Sequence[int]) -> None:
        arrays = [view(address) for view, address in zip(self._views, addresses, strict=True)]
        self._launch(self._reports, self._status.next_moment(), *arrays)
