"""Goes round a loop or chooses a branch, on the host. It deals only in addresses, and launches the bodies.

    current = initial
    for i in range(count):
        body(step=i, current, scanned + i * row, captured) -> following, stacked + i * row
        current = following

The host waits for the device only to read a condition, a branch's index, or the count and the stacks that a
`while_loop` has left for its gradient.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, Protocol

import numpy as np

from opweave.backend import Buffer, Constant, Loop, OpCall, ScalarFunctions, Tensor, aligned_size
from opweave_cuda import driver, kernels
from opweave_cuda.launches import RegionLaunches
from opweave_cuda.source import KernelSource
from opweave_cuda.stacks import Stack
from opweave_cuda.status import Status

_INTEGER, _FLAG = np.dtype(np.int64), np.dtype(bool)
Rows = Callable[[int], int]  # from the number of a row to its address


class CompiledBody(Protocol):
    nbytes: int  # of scratch

    def reads(self, position: int) -> bool:
        """Say whether it uses that input."""

    def run(self, inputs: Sequence[int], outputs: Sequence[int], scratch: int) -> None: ...


class Region:
    """`run` takes the addresses of `buffers`: the call's inputs, its outputs, and last the scratch."""

    def __init__(
        self,
        planned: RegionLaunches,
        bodies: Sequence[CompiledBody],
        status: Status,
        needed: Container[Buffer],
    ) -> None:
        """Of the results that the host itself knows, it writes only those that are `needed`."""
        self._call: OpCall = planned.call
        self._bodies, self._shared, self._status = bodies, planned.shared, status
        self._needed = [buffer in needed for buffer in self._call.outputs]
        self._loop: Loop | None = self._call.node.attrs.get("loop")
        # The scratch holds the body's own, then the step, then the second buffer of each carry that swaps.
        swapping = [n for n in range(self._loop.carries if self._loop else 0) if n not in self._shared]
        sizes = [max(body.nbytes for body in bodies), _INTEGER.itemsize]
        sizes += [self._call.inputs[1 + n].nbytes for n in swapping]
        self._step_offset, *offsets, end = itertools.accumulate(map(aligned_size, sizes))
        self._spare_offsets = dict(zip(swapping, offsets, strict=True))
        self.buffers = (*self._call.inputs, *self._call.outputs, Buffer(end, np.dtype(np.uint8)))
        growing = self._loop.stacked if self._loop and self._loop.length is None else ()
        self._stacks = [Stack(_nbytes(y)) for y in growing]

    def run(self, addresses: Sequence[int]) -> None:
        count = len(self._call.inputs)
        inputs, outputs, scratch = addresses[:count], addresses[count:-1], addresses[-1]
        # The first input is a loop's count or a branch's index.
        role = self._call.inputs[0].role
        first = role.array.item() if isinstance(role, Constant) else self._decisive(inputs[0], _INTEGER)
        if self._loop is None:
            self._run_branch(first, list(inputs[1:]), outputs, scratch)
            return
        steps = self._run_loop(self._loop, first, inputs[1:], outputs[1:], scratch)
        handles = {number: stack.handle for number, stack in enumerate(self._stacks, 1 + self._loop.carries)}
        for number, value in {0: steps, **handles}.items():
            if self._needed[number]:
                _write(outputs[number], value)

    def _decisive(self, address: int, dtype: np.dtype) -> int:
        """Wait for a value that decides what runs next. After a fault it could keep a loop going for ever."""
        self._status.raise_first()
        return _read(address, dtype)

    def _run_branch(self, index: int, operands: list[int], outputs: Sequence[int], scratch: int) -> None:
        for output, position in self._shared.items():
            driver.copy(outputs[output], operands[position], self._call.outputs[output].nbytes)
            operands[position] = outputs[output]
        self._bodies[index].run(operands, outputs, scratch)

    def _run_loop(
        self, loop: Loop, count: int, operands: Sequence[int], outputs: Sequence[int], scratch: int
    ) -> int:
        """Return the number of steps taken."""
        (body,), carries = self._bodies, loop.carries
        current, results = list(operands[:carries]), list(outputs[:carries])
        sizes = [buffer.nbytes for buffer in self._call.inputs[1 : 1 + carries]]
        for n in self._shared:
            driver.copy(results[n], current[n], sizes[n])
            current[n] = results[n]
        spares = [
            scratch + self._spare_offsets[n] if n in self._spare_offsets else result
            for n, result in enumerate(results)
        ]
        # With a known count, the last step writes the result.
        following, other = (results, spares) if count % 2 else (spares, results)
        scanned, stacked = self._rows(loop, operands[carries : carries + loop.scanned], outputs[carries:])
        captured, step, numbered = (
            operands[carries + loop.scanned :],
            scratch + self._step_offset,
            body.reads(0),
        )
        done = 0
        while done < count and (not loop.conditional or self._decisive(current[0], _FLAG)):
            row = count - 1 - done if loop.reverse else done
            if numbered:
                _write(step, row)
            given = [step, *current, *(rows(row) for rows in scanned), *captured]
            body.run(given, [*following, *(rows(row) for rows in stacked)], scratch)
            current, following, other, done = following, other, following, done + 1
        for result, last, size in zip(results, current, sizes, strict=True):
            driver.copy(result, last, size)
        return done

    def _rows(
        self, loop: Loop, scanned: Sequence[int], stacked: Sequence[int]
    ) -> tuple[list[Rows], list[Rows]]:
        """Return where the steps read their slices, and where they write them."""
        if loop.length is None:
            read = [Stack.of(_read(address, _INTEGER)).address for address in scanned]
            return list(read), [functools.partial(self._room, stack) for stack in self._stacks]
        slices = loop.body.inputs[1 + loop.carries :]
        return list(map(_adjacent, scanned, slices)), list(map(_adjacent, stacked, loop.stacked))

    def _room(self, stack: Stack, row: int) -> int:
        try:
            return stack.address(row)
        except MemoryError:
            for each in self._stacks:
                each.release()
            nbytes = sum(each.row_bytes for each in self._stacks)
            raise MemoryError(
                f"the gradient of a loop keeps {nbytes:,} bytes for each step, and the GPU has no room for "
                f"more than {row:,} steps: bound the loop, or use ow.scan with checkpoints, "
                f"at {self._call.node.info.source}"
            ) from None


def _nbytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def _adjacent(base: int, like: Tensor) -> Rows:
    size = _nbytes(like)
    return lambda row: base + row * size


@functools.lru_cache(maxsize=256)
def _scalar_at(address: int, dtype: np.dtype) -> Any:
    return driver.at(address, (1,), dtype, None)


def _read(address: int, dtype: np.dtype) -> int:
    return int(driver.download(_scalar_at(address, dtype), np.empty(1, dtype))[0])


def _write(address: int, value: int) -> None:
    """A kernel does it, since an upload from pageable memory may wait for the stream."""
    _setter()(_scalar_at(address, _INTEGER), value)


@functools.cache
def _setter() -> Callable[..., None]:
    return driver.launcher(kernels.compiled(integer_setter()), 1, 1)


def integer_setter() -> KernelSource:
    """Return a kernel that stores an integer in an array. Every kernel's signature begins with those two."""
    source = KernelSource(ScalarFunctions())
    source.line("status[0] = moment")
    return source
