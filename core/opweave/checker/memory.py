"""Runs a hand-written CPU kernel outside the tape, with bounds checks, on arrays that have guards around."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.checker.failure import require
from opweave.dtypes import is_float
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.kinds.arguments import regroup
from opweave.kinds.general import General
from opweave.scalar.reads import fingerprint

_GUARD = 4096  # elements on each side, for what Numba does not check, such as `.flat`
_PARTS = 3


class _Guarded:
    """An array that starts as `value`, or as the filling that lies around it."""

    def __init__(self, name: str, like: Any, filling: int, value: np.ndarray | None = None) -> None:
        self.name, size = name, math.prod(like.shape)
        self.filling = np.array(filling * 50 + 7 if like.dtype != bool else filling, like.dtype)
        self.room = np.full(size + 2 * _GUARD, self.filling)
        self.array = self.room[_GUARD : _GUARD + size].reshape(like.shape)
        if value is not None:
            self.array[...] = value

    def check_guards(self) -> None:
        guards = self.room[:_GUARD], self.room[len(self.room) - _GUARD :]
        require(
            all((guard == self.filling).all() for guard in guards), f"the kernel writes outside {self.name}"
        )


class _Outcome(NamedTuple):
    outputs: list[_Guarded]
    scratch: list[_Guarded]


@functools.lru_cache(maxsize=8)
def _with_bounds_checks(kernel: Any, real: np.dtype, _fingerprint: str) -> Any:
    """Samples and derivatives share one compilation, while all that the kernel reads stays the same."""
    from opweave.scalar.retype import Retyper  # noqa: PLC0415 (it imports Numba)

    return Retyper(real, integers=False, checked=True).compiled(kernel)


class Trial:
    """One node of a general op, with its inputs' values and its attributes."""

    def __init__(self, node: Tensor, arrays: Sequence[np.ndarray]) -> None:
        assert isinstance(node.op, General)
        self.op = node.op
        self.node, self.kernel, specs = node, self.op.kernels["cpu"], node.specs or (node.spec,)
        shapes = iter(self.op.kernel_shapes(node.inputs, specs))
        self.arrays = [x.ravel().view(self.op.kernel_dtype(x.dtype)).reshape(next(shapes)) for x in arrays]
        self.specs = [Spec(next(shapes), self.op.kernel_dtype(spec.dtype)) for spec in specs]
        dtypes = [array.dtype for array in self.arrays] + [spec.dtype for spec in self.specs]
        self.real = next((dtype for dtype in dtypes if is_float(dtype)), np.dtype("float64"))
        self.compiled = _with_bounds_checks(self.kernel, self.real, fingerprint(self.kernel))
        self.names = list(inspect.signature(self.kernel).parameters)

    def check_memory(self) -> None:
        first, second = (self._run(filling, [(0, 1)]) for filling in (0, 1))
        for a, b in zip(first.outputs, second.outputs, strict=True):
            left = (a.array == a.filling) & (b.array == b.filling)
            require(not left.any(), f"the kernel leaves {a.name}{_first(left)} unwritten")
            differs = ~_same(a.array, b.array)
            require(
                not differs.any(),
                f"{a.name}{_first(differs)} depends on memory that the kernel has not written, or on chance",
            )

    def check_parts(self) -> None:
        """Parts may run in any order and at once, so each must do its own share and no other's."""
        if "part" not in self.names:
            return
        shares = [list(self._written((number, _PARTS))) for number in range(_PARTS)]
        for masks in zip(*shares, strict=True):
            twice = np.sum([mask for _, mask in masks], 0) > 1
            require(not twice.any(), f"several parts write {masks[0][0]}{_first(twice)}")
        whole, parts = self._run(0, [(0, 1)]), [(number, _PARTS) for number in range(_PARTS)]
        for order in (parts, parts[::-1]):
            for a, b in zip(whole.outputs, self._run(0, order).outputs, strict=True):
                differs = ~_same(a.array, b.array)
                require(not differs.any(), f"{a.name}{_first(differs)} depends on how the work is shared")

    def _written(self, part: tuple[int, int]) -> Iterator[tuple[str, np.ndarray]]:
        first, second = ([*run.outputs, *run.scratch] for run in (self._run(f, [part]) for f in (0, 1)))
        for a, b in zip(first, second, strict=True):
            yield a.name, (a.array != a.filling) | (b.array != b.filling)

    def _run(self, filling: int, parts: Sequence[tuple[int, int]]) -> _Outcome:
        inputs = [_Guarded("an input", array, filling, array) for array in self.arrays]
        args, attrs = regroup([x.array for x in inputs], self.node.attrs)
        args += self.op.table_arrays(self.node.inputs, self.node.attrs)
        specs = [*self.specs, *self.op.scratch_specs(self.node.inputs, self.node.attrs)]
        written = [
            _Guarded(name, spec, filling) for name, spec in zip(self.names[len(args) :], specs, strict=False)
        ]
        args = [tuple(arg) if isinstance(arg, list) else arg for arg in args] + [y.array for y in written]
        for part in parts:
            rest = [part if name == "part" else self._typed(attrs[name]) for name in self.names[len(args) :]]
            try:
                self.compiled(*args, *rest)
            except IndexError as error:
                require("out of bounds" not in str(error), "the kernel reads or writes out of bounds")
                raise
        for x in (*inputs, *written):
            x.check_guards()
        for number, (x, array) in enumerate(zip(inputs, self.arrays, strict=True), 1):
            require(_same(x.array, array).all(), f"the kernel overwrites its input array {number}")
        return _Outcome(written[: len(self.specs)], written[len(self.specs) :])

    def _typed(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._typed, value))
        return self.real.type(value) if isinstance(value, float) else value


def _same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _first(mask: Any) -> str:
    return f"[{', '.join(map(str, np.argwhere(mask)[0]))}]" if np.ndim(mask) and np.any(mask) else ""
