"""Makes a failing sample as small and plain as it can while it still fails in the same way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave.checker.runs import arguments
from opweave.dtypes import is_inexact

_MAX_TRIES = 60


def shrunk(op: ow.Op, sample: ow.Sample, fails: Callable[[ow.Sample], bool]) -> ow.Sample:
    tries = 0
    while True:
        for smaller in _smaller(op, sample):
            if (tries := tries + 1) > _MAX_TRIES:
                return sample
            if fails(smaller):
                sample = smaller
                break
        else:
            return sample


def _smaller(op: ow.Op, sample: ow.Sample) -> Iterator[ow.Sample]:
    arrays: list[np.ndarray] = []
    arguments(op, sample, arrays.append)

    def changed(change: Callable[[np.ndarray], Any], expect: Any = None) -> ow.Sample:
        return ow.Sample(**arguments(op, sample, change), expect=expect)

    # Axes of one size are cut together, since they may have to agree; then each on its own.
    for size in sorted({size for array in arrays for size in array.shape if size > 1}, reverse=True):
        for part in _parts(size):
            cut = functools.partial(_cut, size=size, part=part)
            known = op.kind == "elementwise" and sample.expect is not None
            yield changed(cut, cut(np.asarray(sample.expect)) if known else None)
    for target in arrays:
        for axis, size in enumerate(target.shape):
            for part in _parts(size)[:1] if size > 1 else ():
                yield changed(lambda x, t=target, key=(*[slice(None)] * axis, part): x[key] if x is t else x)  # type: ignore[misc]
    if any(is_inexact(array.dtype) and (array != array.round(1)).any() for array in arrays):
        yield changed(lambda x: np.asarray(x.round(1)) if is_inexact(x.dtype) else x)


def _parts(size: int) -> list[slice]:
    halves = [slice(size // 2), slice(size // 2, size)]
    return [*halves, slice(size - 1)] if size > 2 else halves


def _cut(array: np.ndarray, *, size: int, part: slice) -> np.ndarray:
    return np.asarray(array[tuple(part if n == size else slice(None) for n in array.shape)])
