"""Extra runs of a function, on its recent feeds. They take turns with the training, so they are rationed."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from opweave import Function, Tensor, Timings, Variable, walk, within
from opweave_inspector.errors import RefusedError
from opweave_inspector.measures.passes import Passes, Runnable

Result = TypeVar("Result")
_LONGEST_REST = 2.0  # seconds


class Prober:
    """Runs probes one at a time, each followed by a pause as long, so training keeps half the time."""

    def __init__(self) -> None:
        self._lock, self._rested = threading.Lock(), 0.0
        self._closed = False

    def value(self, function: Runnable, tensor: Tensor) -> np.ndarray:
        if isinstance(tensor, Variable):
            return self.run(tensor.numpy)
        if tensor.specs is not None:
            raise RefusedError(f"{tensor.name} has several results: choose one")
        return self.values(function, [tensor])[0]

    def values(self, function: Runnable, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        part = function.computing(tensors) if isinstance(function, Passes) else function
        feeds = _feeds(part, tensors)
        return self.run(lambda: part.probe(list(tensors), *feeds))

    def profile(self, function: Runnable) -> Timings:
        if isinstance(function, Passes):
            return function.joined(self.profile(function.forward), self.profile(function.backward))
        feeds = _feeds(function, [*function.outputs, *function.updates.values()])
        return self.run(lambda: function.profile(*feeds))

    def run(self, work: Callable[[], Result]) -> Result:
        with self._lock:
            if self._closed:
                raise RefusedError("the inspector is closed")
            time.sleep(max(self._rested - time.monotonic(), 0))
            started = time.monotonic()
            try:
                return work()
            except Exception as error:  # a kernel or a host op may raise anything
                raise RefusedError(f"{type(error).__name__}: {error}") from error
            finally:
                self._rested = time.monotonic() + min(time.monotonic() - started, _LONGEST_REST)

    def close(self) -> None:
        """Wait for a probe under way, which must not be in native code when the interpreter ends."""
        self._closed = True
        with self._lock:
            pass


def _feeds(function: Function, tensors: Iterable[Tensor]) -> Sequence[Any]:
    needed = walk(tensors)
    for tensor in within(needed):
        if tensor.op.effectful and not tensor.op.repeatable:
            raise RefusedError(f"this would run {tensor.name} again, which has effects")
    feeds = function.profiler.recent_feeds if function.profiler else None
    if feeds is None and any(t.op.kind == "input" and "default" not in t.attrs for t in needed):
        raise RefusedError(f"{function.name} has not been called yet, so there are no feeds to run it on")
    return feeds or ()
