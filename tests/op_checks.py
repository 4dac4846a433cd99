"""Holds an op to one of its samples. Every check raises AssertionError, and none needs pytest.

One compiled function gives all levels of a sample. Level 0 is the op's results. Level k is the gradient of
level k - 1, weighted by fed upstream arrays, for every float that was fed before: the op's inputs and the
earlier upstreams. So the linear side of each backward op is differentiated too.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import opweave as ow
from opweave.graph.sizes import Named, resolve

# From an input's name and real shape to the shape that it is declared with.
Declare = Callable[[str, tuple[int, ...]], Any]
DECLARATIONS: dict[str, Declare] = {
    "known sizes": lambda _name, shape: shape,
    "unknown sizes": lambda name, shape: tuple(f"{name}_{axis}" for axis in range(len(shape))),
    "unknown rank": lambda _name, _shape: None,
}

# By the width of the narrowest float in play.
ROUNDING = {16: 2e-3, 32: 2e-5, 64: 1e-12}
STEP = {16: 1e-1, 32: 1e-2, 64: 1e-5}
SLOPE_ERROR = {16: 5e-2, 32: 1e-3, 64: 1e-8}

_SINGLE = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}


def is_float(value: Any) -> bool:
    return value.dtype.kind in "fc"


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def narrowest(arrays: Sequence[Any]) -> int:
    return min((np.finfo(a.dtype).bits for a in arrays if is_float(a)), default=64)


def call(op: ow.Op, sample: ow.Sample, convert: Callable[[np.ndarray], Any]) -> list[ow.Tensor]:
    """The op's results, with `convert` applied to each array in turn. Python numbers stay as they are."""

    def argument(value: Any) -> Any:
        return (
            value
            if value is None or type(value) in (bool, int, float, complex)
            else convert(np.asarray(value))
        )

    given = dict(zip(op.parameters.names, sample.args, strict=False)) | sample.attrs
    for name in op.parameters.tensors:
        if name in given:
            given[name] = (
                list(map(argument, given[name])) if name in op.parameters.lists else argument(given[name])
            )
    return as_list(op(**given))


@dataclass(frozen=True)
class Run:
    """A sample's compiled function, and what it gave."""

    function: ow.Function
    inputs: list[ow.Tensor]
    feeds: list[np.ndarray]
    tensors: list[list[ow.Tensor]]  # by level
    values: list[list[np.ndarray]]
    upstreams: list[dict[int, int]]  # by level: from the position of a float in it to its upstream's feed

    def sources(self, level: int) -> list[int]:
        """The feeds that this level holds the gradients for."""
        first = min(self.upstreams[level - 1].values())
        return [i for i in range(first) if is_float(self.feeds[i])]

    def on(self, feeds: Sequence[np.ndarray]) -> "Run":
        return replace(self, feeds=list(feeds), values=self.function(*feeds))


def run(op: ow.Op, sample: ow.Sample, order: int, declared: str = "known sizes", single: bool = False) -> Run:
    """All levels up to `order`. With `single`, the inputs have 32 bits in place of 64."""
    rng = np.random.default_rng(1)
    inputs: list[ow.Tensor] = []
    feeds: list[np.ndarray] = []

    def feed(array: np.ndarray) -> ow.Tensor:
        name = f"x{len(feeds)}"
        feeds.append(array.astype(_SINGLE.get(array.dtype, array.dtype)) if single and not tensors else array)
        inputs.append(ow.input(name, DECLARATIONS[declared](name, array.shape), feeds[-1].dtype))
        return inputs[-1]

    tensors: list[list[ow.Tensor]] = []
    tensors.append(call(op, sample, feed))
    upstreams: list[dict[int, int]] = []
    if any(map(is_float, inputs)) and any(map(is_float, tensors[0])) and order:
        known = (
            ow.evaluate(tensors[0], dict(zip(inputs, feeds, strict=True))) if sample.expect is None else None
        )
        like = [np.asarray(y) for y in (known or _expected(sample, len(tensors[0])))]
        for _ in range(order):
            sources = [i for i, x in enumerate(inputs) if is_float(x)]
            targets = {i: y for i, y in enumerate(tensors[-1]) if is_float(y)}
            upstreams.append({i: len(feeds) + k for k, i in enumerate(targets)})
            seeds = [feed(_random_like(rng, like[i], y.dtype)) for i, y in targets.items()]
            tensors.append(ow.gradients(list(targets.values()), [inputs[i] for i in sources], seeds))
            like = [feeds[i] for i in sources]
    function = ow.compile(inputs, tensors)
    return Run(function, inputs, feeds, tensors, function(*feeds), upstreams)


def _random_like(rng: np.random.Generator, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Zero where `like` is not finite, since nothing has a slope there."""
    real, imaginary = rng.normal(size=(2, *like.shape))
    return np.where(np.isfinite(like), real + 1j * imaginary if dtype.kind == "c" else real, 0).astype(dtype)


def _expected(sample: ow.Sample, count: int) -> list[Any]:
    several = isinstance(sample.expect, tuple) or (isinstance(sample.expect, list) and count > 1)
    wanted = list(sample.expect) if several else [sample.expect]
    assert len(wanted) == count, f"the op has {count} results, but the sample expects {len(wanted)}"
    return wanted


def check_equal(found: np.ndarray, wanted: Any, what: str, bits: int = 64) -> None:
    """Integers are equal, and floats equal to rounding, with NaN and infinity in the same places."""
    wanted = np.asarray(wanted)
    assert found.shape == wanted.shape, f"{what} has shape {found.shape}, not {wanted.shape}"
    if not is_float(found):
        np.testing.assert_array_equal(found, wanted, err_msg=what)
        return
    error = ROUNDING[min(bits, narrowest([found]))]
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=error * scale, err_msg=what)


def check_expected(found: Run, sample: ow.Sample) -> None:
    """The results have the sample's values, and its dtypes if it gives NumPy arrays."""
    results = found.values[0]
    for i, (y, wanted) in enumerate(zip(results, _expected(sample, len(results)), strict=True)):
        check_equal(y, wanted, f"result {i}")
        if isinstance(wanted, np.ndarray | np.generic):
            assert y.dtype == wanted.dtype, f"result {i} is {y.dtype}, not {wanted.dtype}"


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
            wrong = f"{tensor!r} at level {level} turned out as {value.shape} {value.dtype}"
            assert tensor.dtype == value.dtype, wrong
            assert tensor.shape is None or tensor.ndim == value.ndim, wrong
            for claimed, size in zip(tensor.shape or (), value.shape, strict=False):
                with suppress(KeyError):  # the rule left this size open
                    assert resolve(claimed, lookup) == size, wrong
        if level:
            specs = [(found.feeds[i].shape, found.feeds[i].dtype) for i in found.sources(level)]
            assert [(v.shape, v.dtype) for v in values] == specs, f"level {level} is not like its sources"


def check_sizes_are_known(found: Run) -> None:
    """Known sizes give known sizes, unless a tensor's values decide them."""
    if not any(tensor.op.kind == "host" for tensor in ow.walk(found.tensors[0])):
        for y in found.tensors[0]:
            assert y.shape is not None, f"{y!r} lost its rank"
            assert all(type(size) is int or ow.is_fed(size) for size in y.shape), f"{y!r} lost a size"


def check_same(found: Run, wanted: Run, what: str) -> None:
    """Two runs on equal feeds agree at every level that both have."""
    bits = narrowest([*found.feeds, *found.values[0]])
    for level, pair in enumerate(zip(found.values, wanted.values, strict=False)):
        for i, (a, b) in enumerate(zip(*pair, strict=True)):
            check_equal(a, b, f"value {i} of level {level}, with {what},", bits)


def check_derivatives(found: Run) -> None:
    """Each gradient, along a random direction, against central differences of the level before it."""
    rng = np.random.default_rng(2)
    bits = narrowest([*found.feeds, *found.values[0]])
    for level in range(1, len(found.values)):
        for source, gradient in zip(found.sources(level), found.values[level], strict=True):
            direction = _random_like(rng, found.feeds[source], gradient.dtype)
            terms = _products(gradient, direction)
            wanted, size = _slope(found, level - 1, source, direction, STEP[bits])
            assert abs(terms.sum() - wanted) <= SLOPE_ERROR[bits] * (np.abs(terms).sum() + 0.1 * size), (
                f"the derivative of order {level} for feed {source} is {terms.sum():.12g} along a random "
                f"direction, but differences give {wanted:.12g}"
            )


def _products(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Complex gradients are not conjugated, so the real part of a plain product pairs them."""
    return (values[weights != 0].astype(complex) * weights[weights != 0]).real


def _slope(found: Run, level: int, source: int, direction: np.ndarray, step: float) -> tuple[float, float]:
    """The slope of a level's weighted sum, to fourth order, and the size of the terms that were rounded."""

    def terms(t: int) -> np.ndarray:
        feeds = list(found.feeds)
        feeds[source] = feeds[source] + t * step * direction
        values = found.on(feeds).values[level]
        return np.concatenate([_products(values[i], feeds[k]) for i, k in found.upstreams[level].items()])

    slopes = (8 * (terms(1) - terms(-1)) - (terms(2) - terms(-2))) / (12 * step)
    return slopes.sum(), np.abs(terms(0)).sum()
