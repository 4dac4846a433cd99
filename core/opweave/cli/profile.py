"""Times the functions that a script compiles, and prints the result."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

import opweave as ow
from opweave.cli.terminal import table
from opweave.cli.wording import counted, duration

_FUNCTIONS_SHOWN, _KERNELS_SHOWN = 10, 8
_MOST_WATCHED = 256  # a watched function cannot be freed, and a script may compile them in a loop


class _KernelTime(NamedTuple):
    kernel: ow.Kernel
    seconds: float


class Profile:
    def __init__(self) -> None:
        self._functions: list[ow.Function] = []
        self._count = 0
        self._lock = threading.Lock()

    def watch(self, function: ow.Function) -> None:
        function.start_timing()
        with self._lock:
            if len(self._functions) == _MOST_WATCHED:
                self._functions = self._busiest(_MOST_WATCHED // 2)
            self._functions.append(function)
            self._count += 1

    def show(self, console: Console) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be absent, full or closed
            sys.stdout.flush()  # so that the script's output comes first where both streams share a file
        for function in self._busiest(_FUNCTIONS_SHOWN):
            timings = function.timings()
            console.print()
            console.print(Text.assemble((function.name, "bold"), f": {_summary(timings)}"), soft_wrap=True)
            if timings.kernels:
                console.print(_kernel_table(timings))
        if self._count > _FUNCTIONS_SHOWN:
            console.print(f"\n{counted(self._count - _FUNCTIONS_SHOWN, 'more function')} took less time.")
        if not self._count:
            console.print("opweave: the script compiled no function.")

    def _busiest(self, count: int) -> list[ow.Function]:
        return sorted(self._functions, key=lambda function: -function.timings().seconds)[:count]


def _summary(timings: ow.Timings) -> str:
    if not timings.calls:
        return "never called"
    return (
        f"{counted(timings.calls, 'call')} in {duration(timings.seconds)}, "
        f"median {duration(timings.step_seconds)}, compiled in {duration(timings.compile_seconds)}"
    )


def _kernel_table(timings: ow.Timings) -> Table:
    ranked = sorted(starmap(_KernelTime, timings.kernels), key=lambda timed: -timed.seconds)
    total = sum(seconds for _, seconds in ranked) or 1.0
    rows = table("share", "time", "GFLOP/s", "kernel", "where", numeric=3)
    for kernel, seconds in ranked[:_KERNELS_SHOWN]:
        rate = f"{kernel.flops / seconds / 1e9:.1f}" if kernel.flops and seconds else ""
        rows.add_row(f"{seconds / total:.0%}", duration(seconds), rate, kernel.label, _where(kernel.tensors))
    if rest := [seconds for _, seconds in ranked[_KERNELS_SHOWN:]]:
        rows.add_row(f"{sum(rest) / total:.0%}", duration(sum(rest)), "", f"{len(rest)} more", style="dim")
    return rows


def _where(tensors: Sequence[ow.Tensor]) -> str:
    """Return the scope and the source line of a kernel's main op."""
    if not tensors:
        return ""
    order = max(tensor.info.order for tensor in tensors)  # a gradient may compute some forward ops again
    last = next(tensor for tensor in tensors if tensor.info.order == order)
    place = next((tensor for tensor in tensors if tensor.op.kind == "contraction"), last).info
    parts = ["/".join(place.scope), str(place.source or ""), "(gradient)" if place.order else ""]
    return " ".join(filter(None, parts))
