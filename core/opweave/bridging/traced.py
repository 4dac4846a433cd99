"""A function from a list of arrays to a list, with its derivatives and its batched form as more of those."""

from __future__ import annotations

import functools
import tempfile
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opweave import dtypes
from opweave.autodiff.reverse import gradients
from opweave.errors import FileError, ShapeError
from opweave.execution.function import Function
from opweave.execution.profiling import listeners
from opweave.execution.substitution import Substitution
from opweave.files.models import load, save
from opweave.graph.leaves import as_tensor, constant, input
from opweave.graph.sizes import Named, Size, resolve, unknowns_in
from opweave.graph.source_info import At, SourceInfo, current
from opweave.graph.tensor import Tensor, walk
from opweave.graph.weak import strong
from opweave.randomness.draws import random_streams
from opweave.randomness.seeds import RandomStream
from opweave.transforms.derivatives import jvp
from opweave.transforms.vmap import vmap


class ArrayType(NamedTuple):
    shape: tuple[Any, ...]
    dtype: np.dtype


class Traced:
    """A graph on inputs whose sizes are numbers or names. It compiles when it is first run."""

    def __init__(self, inputs: list[Tensor], outputs: Sequence[Any], name: str) -> None:
        self._inputs, self._outputs, self.name = inputs, [strong(as_tensor(y)) for y in outputs], name
        self.parent: Traced | None = None  # of a derivative or a batched form
        named = {unknown for x in inputs for unknown in unknowns_in(x.shape)}
        if any(y.shape is None or not named.issuperset(unknowns_in(y.shape)) for y in self._outputs):
            raise ShapeError(
                f"{name}: a bridge needs results whose shapes follow from those of the arguments"
            )
        if any(isinstance(tensor, RandomStream) for tensor in walk(self._outputs)):
            self._refuse_draws()
        self._derived: dict[Hashable, Traced] = {}

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def _function(self) -> Function:
        # Not `compile`, with which every backward pass would move a layer's statistics again.
        return Function(self._inputs, self._outputs, {}, "cpu", self.name)

    @functools.cached_property
    def run(self) -> Callable[..., list[np.ndarray]]:
        """The compiled function, from NumPy's arrays to a list of them."""
        function = self._function
        reserved = random_streams(self._outputs)  # of composites that wait, and may turn out to draw
        for listener in list(listeners):
            listener(function)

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

    def inline(self, *tensors: Tensor) -> list[Tensor]:
        """Return the results as tensors, from a copy of the graph, with its ops and their gradient rules."""
        return self._function.inline(*tensors)

    def size_for(self, size: Any, shapes: Iterable[Sequence[Any]]) -> Any:
        """Return a size, or a tuple of them, for arguments of these shapes, which may be a peer's symbols."""
        given = {
            own: theirs
            for x, shape in zip(self._inputs, shapes, strict=True)
            for own, theirs in zip(x.shape, shape, strict=True)
        }
        try:
            return resolve(size, lambda unknown: given[Size.of(unknown)])
        except TypeError:  # a formula takes only plain numbers
            return resolve(size, lambda unknown: int(given[Size.of(unknown)]))

    def results(self, shapes: Sequence[Sequence[Any]]) -> list[ArrayType]:
        """Return the shape and dtype of each result, for arguments of these shapes."""
        found = self.size_for(tuple(y.shape for y in self._outputs), shapes)
        return [ArrayType(shape, y.dtype) for shape, y in zip(found, self._outputs, strict=True)]

    @functools.cached_property
    def inexact(self) -> tuple[int, ...]:
        """The results that have derivatives."""
        return tuple(n for n, y in enumerate(self._outputs) if dtypes.is_inexact(y.dtype))

    def backward(self, sources: tuple[int, ...], targets: tuple[int, ...]) -> Traced:
        """From the arguments and an upstream for each of `targets` to the gradient for each of `sources`."""

        def build() -> Traced:
            xs, ys = [self._inputs[n] for n in sources], [self._outputs[n] for n in targets]
            upstream = [input(f"upstream {n}", y.shape, y.dtype) for n, y in zip(targets, ys, strict=True)]
            return Traced([*self._inputs, *upstream], gradients(ys, xs, upstream), f"gradient of {self.name}")

        return self._derive(("backward", sources, targets), build)

    def forward(self, sources: tuple[int, ...]) -> Traced:
        """From the arguments and a tangent for each of `sources` to the tangents of the `inexact` results."""

        def build() -> Traced:
            xs, ys = [self._inputs[n] for n in sources], [self._outputs[n] for n in self.inexact]
            directions = [input(f"tangent of {x.label}", x.shape, x.dtype) for x in xs]
            tangents = jvp(lambda *_: ys, xs, directions)[1]
            return Traced([*self._inputs, *directions], tangents, f"tangent of {self.name}")

        return self._derive(("forward", sources), build)

    def batched(self, mapped: tuple[int, ...]) -> Traced:
        """For any number of examples along a new first axis of the arguments `mapped`, and of all results."""

        def build() -> Traced:
            taken = {unknown for x in self._inputs for unknown in unknowns_in(x.shape)}
            batch = next(name for n in range(len(taken) + 1) if Named(name := f"examples{n}") not in taken)
            inputs = [
                input(x.label or "argument", (*[batch] * (n in mapped), *x.shape), x.dtype)
                for n, x in enumerate(self._inputs)
            ]
            axes = tuple(0 if n in mapped else None for n in range(len(inputs)))
            return Traced(inputs, vmap(self.inline, axes)(*inputs), f"vmap of {self.name}")

        return self._derive(("batched", mapped), build)

    def _derive(self, key: Hashable, build: Callable[[], Traced]) -> Traced:
        """From this graph. The Python function is not run again, since what it read may have changed."""
        if key not in self._derived:
            with on_its_own():
                derived = build()
            derived.parent = self
            self._derived.setdefault(key, derived)
        return self._derived[key]

    def frozen(self) -> Traced:
        """Return a copy in which each variable is a constant, with the value that it has now."""
        copy = Substitution()
        with on_its_own():
            copy.tensors.update({v: constant(v.numpy()) for v in self._function.variables})
            outputs = copy.copies(self._outputs) if copy.tensors else self._outputs
        return Traced(self._inputs, outputs, self.name)

    def to_bytes(self) -> bytes:
        """Return the file that `ow.save` writes for this graph."""
        return saved_bytes(self._function)

    @staticmethod
    def from_bytes(data: bytes) -> Traced:
        """Return the graph that `to_bytes` gave. As with `ow.load`, no code from it runs."""
        with on_its_own():
            function = loaded_from(data)
        return Traced(function.inputs, function.outputs, function.name)


def on_its_own() -> At:
    """A trace outlives the graph that is being built around it, so it must not take that one's scope."""
    return At(SourceInfo(overrides=current().overrides))


def saved_bytes(function: Function) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            save(function, path)
        for warning in caught:
            warnings.warn(str(warning.message).replace(str(path), function.name), stacklevel=2)
        return path.read_bytes()


def loaded_from(data: bytes) -> Function:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "graph")).write_bytes(data)
        try:
            found = load(path)
        except Exception as error:
            error.args = tuple(str(part).replace(str(path), "the saved graph") for part in error.args)
            raise
    if not isinstance(found, Function):
        raise FileError("the saved graph holds several functions")
    return found
