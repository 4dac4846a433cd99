"""Results against what was expected, against the shape rules, and against each other."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import opweave as ow
from opweave.checker.failure import require
from opweave.checker.rounding import (
    OF_ELEMENT,
    OF_LARGEST,
    UNDERFLOW,
    Computation,
    Noise,
    is_float,
    largest,
    narrowest,
)
from opweave.checker.runs import Run, expected
from opweave.graph.sizes import Named, resolve


def check_equal(
    found: Sequence[np.ndarray],
    wanted: Sequence[Any],
    names: Sequence[str],
    ways: Sequence[Computation],
    *,
    bits: int = 64,
    peak: float = 0,
) -> None:
    """Integers are equal, and floats equal to rounding, with NaN and infinity in the same places.

    `ways` are the computations whose rounding may be in the arrays, and `peak` is the largest value that
    they are known to pass through.
    """
    for i, (a, b, name) in enumerate(zip(found, map(np.asarray, wanted), names, strict=True)):
        require(a.shape == b.shape, f"{name} has shape {a.shape}, not {b.shape}")
        noises = (way.noise[i] for way in ways)
        same = _close(a, b, noises, min(bits, narrowest([a])), peak) if is_float(a) else np.asarray(a == b)
        if not same.all():
            at = tuple(np.argwhere(~same)[0].tolist())
            require(False, f"{name} is {a[at]!s}{f' at {at}' if at else ''}, not {b[at]!s}")


def _close(found: np.ndarray, wanted: np.ndarray, noises: Iterable[Noise], bits: int, peak: float) -> Any:
    wanted = wanted.astype(np.result_type(wanted, float))
    for allowed in allowances(wanted, noises, bits, peak):
        if (same := np.isclose(found, wanted, 0, allowed, equal_nan=True)).all():
            break
    return same


def allowances(wanted: np.ndarray, noises: Iterable[Noise], bits: int, peak: float) -> Iterator[np.ndarray]:
    """Each element is held to its own size, and then, if that is too strict, to its own noise."""
    wanted = wanted.astype(np.result_type(wanted, float))
    top = largest([wanted])
    limit = np.fmin(OF_ELEMENT[bits] * abs(wanted), OF_LARGEST[bits] * top) + UNDERFLOW[bits]
    errors = (noise.error(bits, max(top, peak)) for noise in noises)
    return itertools.accumulate(errors, initial=limit)


def check_expected(found: Run, sample: ow.Sample) -> None:
    """The results have the sample's values, and its dtypes if it gives NumPy arrays."""
    results = found.values[0]
    wanted, names = expected(sample, len(results)), [f"result {i}" for i in range(len(results))]
    check_equal(results, wanted, names, [found.computation(0)])
    for y, given, name in zip(results, wanted, names, strict=True):
        if isinstance(given, np.ndarray | np.generic):
            require(y.dtype == given.dtype, f"{name} is {y.dtype}, not {given.dtype}")


def check_shapes(found: Run) -> None:
    """All that the shape rules claimed is true, and each gradient has the shape and dtype of its source."""
    sizes = {
        f"{x.label}_{axis}": size
        for x, array in zip(found.inputs, found.feeds, strict=True)
        for axis, size in enumerate(array.shape)
    }

    def lookup(unknown: Any) -> int:
        return sizes[unknown.name if isinstance(unknown, Named) else ""]

    for level, (tensors, values) in enumerate(zip(found.tensors, found.values, strict=True)):
        for tensor, value in zip(tensors, values, strict=True):
            wrong = f"{tensor!r} turned out as {value.shape} {value.dtype}"
            require(
                tensor.dtype == value.dtype and (tensor.shape is None or tensor.ndim == value.ndim), wrong
            )
            for claimed, size in zip(tensor.shape or (), value.shape, strict=False):
                with suppress(KeyError):  # the rule left this size open
                    require(resolve(claimed, lookup) == size, wrong)
        if level:
            specs = [(found.feeds[i].shape, found.feeds[i].dtype) for i in found.sources(level)]
            require([(v.shape, v.dtype) for v in values] == specs, "a gradient is not like its source")


def check_sizes_are_known(found: Run) -> None:
    """Known sizes give known sizes, unless a tensor's values decide them."""
    if not any(tensor.op.kind == "host" for tensor in ow.walk(found.tensors[0])):
        for y in found.tensors[0]:
            require(y.shape is not None, f"{y!r} lost its rank")
            require(all(type(size) is int or ow.is_fed(size) for size in y.shape), f"{y!r} lost a size")


def check_same(found: Run, wanted: Run, *, measure_both: bool = True) -> None:
    """Two runs on the same feeds agree at every level that both have.

    Noise takes many runs to measure; without `measure_both`, only that of `wanted` is.
    """
    bits = narrowest([*wanted.feeds, *wanted.values[0], *found.feeds, *found.values[0]])
    for level, (a, b) in enumerate(zip(found.values, wanted.values, strict=False)):
        names = [
            f"derivative {level} for {wanted.name_of(i)}" if level else f"result {i}" for i in range(len(b))
        ]
        ways = [run.computation(level) for run in ([wanted, found] if measure_both else [wanted])]
        check_equal(a, b, names, ways, bits=bits, peak=wanted.peak(level - 1))
