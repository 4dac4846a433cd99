"""What both bridges call: a function from a list of arrays to a list, and its derivatives in that form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

import opweave as ow

Specs = tuple[tuple[tuple[int, ...], np.dtype], ...]
_TRACES_KEPT = 256


class Traced:
    """A function of tensors, on inputs of known shapes and dtypes. It compiles when it is first run."""

    def __init__(self, function: Callable[..., Sequence[ow.Tensor]], specs: Specs, name: str) -> None:
        self.function, self.specs, self.name = function, specs, name
        self._inputs = [ow.input(f"argument {n}", *spec) for n, spec in enumerate(specs)]
        self._outputs = [ow.as_tensor(y) for y in function(*self._inputs)]
        if any(y.shape is None or not all(type(n) is int for n in y.shape) for y in self._outputs):
            raise ow.ShapeError(
                f"{name}: a bridge needs results whose shapes follow from those of the arguments"
            )
        if any(isinstance(tensor, ow.RandomStream) for tensor in ow.walk(self._outputs)):
            self._refuse_draws()
        self.results: Specs = tuple((y.shape, y.dtype) for y in self._outputs)
        self._derived: dict[Hashable, Traced] = {}

    @functools.cached_property
    def run(self) -> Callable[..., list[np.ndarray]]:
        # Not `ow.compile`, with which every backward pass would move a layer's statistics again.
        function = ow.Function(self._inputs, self._outputs, {}, "cpu", self.name)
        reserved = ow.random_streams(self._outputs)  # of composites that wait, and may turn out to draw

        def watched(*arrays: np.ndarray) -> list[np.ndarray]:
            results = function(*arrays)
            if any(stream.numpy()[1] for stream in reserved):
                self._refuse_draws()
            return results

        return watched if reserved else function

    def _refuse_draws(self) -> NoReturn:
        raise ValueError(
            f"{self.name}: the backward pass would draw other numbers; pass the noise as an argument"
        )

    @functools.cached_property
    def inexact(self) -> tuple[int, ...]:
        """The results that have derivatives."""
        return tuple(n for n, (_, dtype) in enumerate(self.results) if dtype.kind in "fc")

    def backward(self, sources: tuple[int, ...], targets: tuple[int, ...]) -> Traced:
        """From the arguments and an upstream for each of `targets` to the gradient for each of `sources`."""

        def gradients(*args: ow.Tensor) -> list[ow.Tensor]:
            xs, upstream = [x.named("argument") for x in args[: len(self.specs)]], args[len(self.specs) :]
            ys = list(map(ow.as_tensor, self.function(*xs)))
            return ow.gradients([ys[n] for n in targets], [xs[n] for n in sources], list(upstream))

        return self._derive((sources, targets), gradients, [self.results[n] for n in targets], "gradient")

    def forward(self, sources: tuple[int, ...]) -> Traced:
        """From the arguments and a tangent for each of `sources` to the tangents of the `inexact` results."""

        def tangents(*args: ow.Tensor) -> list[ow.Tensor]:
            def of_sources(*moved: ow.Tensor) -> list[ow.Tensor]:
                changed = dict(enumerate(args[: len(self.specs)])) | dict(zip(sources, moved, strict=True))
                ys = self.function(*changed.values())
                return [ys[n] for n in self.inexact]

            return ow.jvp(of_sources, tuple(args[n] for n in sources), args[len(self.specs) :])[1]

        return self._derive(sources, tangents, [self.specs[n] for n in sources], "tangent")

    def _derive(self, key: Hashable, function: Callable[..., Any], more: Sequence[Any], word: str) -> Traced:
        if key not in self._derived:
            self._derived[key] = Traced(function, (*self.specs, *more), f"{word} of {self.name}")
        return self._derived[key]


class Call(NamedTuple):
    traced: Traced
    arrays: list[Any]  # the peer's, among the arguments
    nesting: Any  # of the results


def tracer(
    function: Callable[..., Any], is_array: Callable[[Any], bool], dtype_of: Callable[[Any], np.dtype]
) -> Callable[[Any, Any], Call]:
    """Arguments that are no arrays are passed on as they are, with one trace for each value."""
    name = getattr(function, "__name__", "function")

    @functools.lru_cache(_TRACES_KEPT)
    def trace(tree: Any, fixed: tuple[Any, ...], specs: Specs) -> tuple[Traced, Any]:
        nestings: list[Any] = []

        def flat(*tensors: ow.Tensor) -> list[ow.Tensor]:
            given = iter(tensors)
            args, kwargs = tree.fill(next(given) if item is None else item[-1] for item in fixed)
            results, nesting = ow.tree_flatten(function(*args, **kwargs))
            nestings[:] = [nesting]
            return results

        return Traced(flat, specs, name), nestings[0]

    def call(args: Any, kwargs: Any) -> Call:
        leaves, tree = ow.tree_flatten((args, kwargs))
        arrays = [leaf for leaf in leaves if is_array(leaf)]
        # 1 equals 1.0 and 0.0 equals -0.0, but they may give other results.
        fixed = tuple([None if is_array(leaf) else (repr(leaf), leaf) for leaf in leaves])
        try:
            hash(fixed)
        except TypeError as error:
            raise TypeError(f"{name}: an argument is none of the peer's arrays, and {error}") from None
        traced, nesting = trace(tree, fixed, tuple([(tuple(map(int, x.shape)), dtype_of(x)) for x in arrays]))
        return Call(traced, arrays, nesting)

    return call
