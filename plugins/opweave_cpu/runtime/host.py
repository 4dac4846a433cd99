"""Runs host ops on a tape's buffers: while the tape pauses, or by a callback from a loop or a branch."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.backend import OpCall
from opweave_cpu.codegen.kernel import SIGNATURE, Location
from opweave_cpu.runtime.records import Slot
from opweave_cpu.runtime.tables import Tables
from opweave_cpu.schedule.placement import Address, Placement

_Words = ctypes.POINTER(ctypes.c_int64)
_Kernel = ctypes.CFUNCTYPE(
    None, *(_Words if type == "ptr" else ctypes.c_int64 for type in SIGNATURE.values())
)


class HostCall:
    def __init__(self, call: OpCall, placement: Placement, tables: Tables, clock: int) -> None:
        self._call, self.clock = call, clock
        self._addresses = [placement.address(Location(buffer, 0)) for buffer in (*call.inputs, *call.outputs)]
        self._shapes = list(map(tables.shape_of, call.shapes))

    def run(self, slots: Any) -> None:
        call = self._call
        places = zip(self._addresses, (*call.inputs, *call.outputs), self._shapes, strict=True)
        views = [_view(slots, address, buffer.dtype, shape()) for address, buffer, shape in places]
        inputs, outputs = views[: len(call.inputs)], views[len(call.inputs) :]
        for view, array in zip(outputs, call.op.run_on_host(inputs, call.node.attrs, outputs), strict=True):
            view[...] = array


def _view(slots: Any, address: Address, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    size = math.prod(shape)
    memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(int(slots[address.slot]) + address.offset)
    return np.frombuffer(memoryview(memory), dtype, size).reshape(shape)


class Callback:
    """A host op as a kernel. It is also the fault that it reports, which is whatever the op raised."""

    def __init__(self, call: HostCall) -> None:
        self.words = words = np.zeros(2, np.int64)
        self._raised = raised = list[BaseException]()

        def kernel(_arguments: Any, slots: Any, *_: int) -> None:
            try:
                call.run(slots)
            except BaseException as error:
                raised[:], words[0] = [error], 1
                ctypes.cast(slots[Slot.ROOT], _Words)[Slot.STATUS] = 1

        self._kernel = _Kernel(kernel)
        self.address = ctypes.cast(self._kernel, ctypes.c_void_p).value or 0

    def error(self, _value: int) -> Any:
        return self._raised.pop()
