"""Runs an op, and its derivatives, on one sample.

One compiled function gives all levels of a sample. Level 0 is the op's results. Level k is the gradient of
level k - 1, weighted by fed upstream arrays, for every float that was fed before: the op's inputs and the
earlier upstreams. So the linear side of each backward op is differentiated too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import opweave as ow
from opweave.checker.failure import require
from opweave.checker.rounding import Computation, is_float, largest
from opweave.dtypes import is_complex

# From an input's name and real shape to the shape that it is declared with.
Declare = Callable[[str, tuple[int, ...]], Any]
DECLARATIONS: dict[str, Declare] = {
    "known sizes": lambda _name, shape: shape,
    "unknown sizes": lambda name, shape: tuple(f"{name}_{axis}" for axis in range(len(shape))),
    "unknown rank": lambda _name, _shape: None,
}

_SINGLE = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def arguments(op: ow.Op, sample: ow.Sample, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """By name, with `convert` applied to each array in turn. Python numbers stay as they are."""

    def argument(value: Any) -> Any:
        plain = value is None or type(value) in (bool, int, float, complex)
        return value if plain else convert(np.asarray(value))

    given = dict(zip(op.parameters.names, sample.args, strict=False)) | sample.attrs
    for name in op.parameters.tensors:
        if name in given:
            listed = name in op.parameters.lists
            given[name] = list(map(argument, given[name])) if listed else argument(given[name])
    return given


def on_tensors(op: ow.Op, sample: ow.Sample) -> Callable[..., list[ow.Tensor]]:
    """Return the op as a function of one tensor for each of the sample's arrays."""

    def call(*tensors: ow.Tensor) -> list[ow.Tensor]:
        remaining = iter(tensors)
        return as_list(op(**arguments(op, sample, lambda _: next(remaining))))

    return call


@dataclass(frozen=True)
class Graph:
    inputs: list[ow.Tensor]
    feeds: list[np.ndarray]
    tensors: list[list[ow.Tensor]]  # by level
    upstreams: list[dict[int, int]]  # by level: from the position of a float in it to its upstream's feed

    def sources(self, level: int) -> list[int]:
        """The feeds that this level holds the gradients for."""
        first = min(self.upstreams[level - 1].values())
        return [i for i in range(first) if is_float(self.feeds[i])]

    def name_of(self, feed: int) -> str:
        upstream = any(feed in level.values() for level in self.upstreams)
        return "the upstream gradient" if upstream else f"array {feed + 1}"

    def run(self, **options: Any) -> Run:
        function = ow.compile(self.inputs, self.tensors, **options)
        return Run(self.inputs, self.feeds, self.tensors, self.upstreams, function, function(*self.feeds))


@dataclass(frozen=True)
class Run(Graph):
    function: ow.Function
    values: list[list[np.ndarray]]

    def on(self, feeds: Sequence[np.ndarray]) -> Run:
        return replace(self, feeds=list(feeds), values=self.function(*feeds))

    def computation(self, level: int) -> Computation:
        return Computation(lambda *feeds: self.function(*feeds)[level], self.feeds)

    def peak(self, level: int) -> float:
        """The largest magnitude up to this level. The next level's formulas may subtract such values."""
        return largest([y for values in self.values[: level + 1] for y in values])


def build(
    op: ow.Op, sample: ow.Sample, order: int, declared: str = "known sizes", *, single: bool = False
) -> Graph:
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
    tensors.append(as_list(op(**arguments(op, sample, feed))))
    upstreams: list[dict[int, int]] = []
    if any(map(is_float, inputs)) and any(map(is_float, tensors[0])) and order:
        like = ow.evaluate(tensors[0], dict(zip(inputs, feeds, strict=True)))
        for _ in range(order):
            sources = [i for i, x in enumerate(inputs) if is_float(x)]
            targets = {i: y for i, y in enumerate(tensors[-1]) if is_float(y)}
            upstreams.append({i: len(feeds) + k for k, i in enumerate(targets)})
            seeds = [feed(random_like(rng, like[i], y.dtype)) for i, y in targets.items()]
            tensors.append(ow.gradients(list(targets.values()), [inputs[i] for i in sources], seeds))
            like = [feeds[i] for i in sources]
    return Graph(inputs, feeds, tensors, upstreams)


def random_like(rng: np.random.Generator, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Zero where `like` is not finite, since nothing has a slope there."""
    real, imaginary = rng.normal(size=(2, *like.shape))
    return np.where(np.isfinite(like), real + 1j * imaginary if is_complex(dtype) else real, 0).astype(dtype)


def expected(sample: ow.Sample, count: int) -> list[Any]:
    several = isinstance(sample.expect, tuple) or (isinstance(sample.expect, list) and count > 1)
    wanted = list(sample.expect) if several else [sample.expect]
    require(len(wanted) == count, f"the op has {count} results, but the sample expects {len(wanted)}")
    return wanted
