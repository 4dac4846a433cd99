"""Results against what was expected, against the shape rules, and against each other."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

import opweave as ow
from opweave.checker.failure import require
from opweave.checker.runs import Run, expected, is_float, narrowest
from opweave.graph.sizes import Named, resolve

ROUNDING = {16: 2e-3, 32: 2e-5, 64: 1e-12}  # by the width of the narrowest float in play


def check_equal(found: np.ndarray, wanted: Any, what: str, bits: int = 64) -> None:
    """Integers are equal, and floats equal to rounding, with NaN and infinity in the same places."""
    wanted = np.asarray(wanted)
    require(found.shape == wanted.shape, f"{what} has shape {found.shape}, not {wanted.shape}")
    if is_float(found):
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
        same = np.isclose(found, wanted, 0, ROUNDING[min(bits, narrowest([found]))] * scale, equal_nan=True)
    else:
        same = np.asarray(found == wanted)
    if not same.all():
        at = tuple(np.argwhere(~same)[0].tolist())
        require(False, f"{what} is {found[at]}{f' at {at}' if at else ''}, not {wanted[at]}")


def check_expected(found: Run, sample: ow.Sample) -> None:
    """The results have the sample's values, and its dtypes if it gives NumPy arrays."""
    results = found.values[0]
    for i, (y, wanted) in enumerate(zip(results, expected(sample, len(results)), strict=True)):
        check_equal(y, wanted, f"result {i}")
        if isinstance(wanted, np.ndarray | np.generic):
            require(y.dtype == wanted.dtype, f"result {i} is {y.dtype}, not {wanted.dtype}")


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


def check_same(found: Any, wanted: Run) -> None:
    """`found` has values by level, from the same feeds. They agree at every level that both have."""
    bits = narrowest([*wanted.feeds, *wanted.values[0], *found[0]])
    for level, pair in enumerate(zip(found, wanted.values, strict=False)):
        for i, (a, b) in enumerate(zip(*pair, strict=True)):
            check_equal(a, b, f"derivative {level} for {wanted.name_of(i)}" if level else f"result {i}", bits)
