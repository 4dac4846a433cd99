"""What both bridges call: a function from a list of arrays to a list, and its derivatives in that form."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opweave import dtypes
from opweave.autodiff.reverse import gradients
from opweave.errors import ShapeError
from opweave.execution.function import Function
from opweave.graph import leaves as graph_leaves
from opweave.graph.tensor import Tensor, walk
from opweave.randomness.draws import random_streams
from opweave.randomness.seeds import RandomStream
from opweave.transforms.derivatives import jvp
from opweave.transforms.snapshots import Watcher
from opweave.trees import tree_flatten

Specs = tuple[tuple[tuple[int, ...], np.dtype], ...]
_TRACES_KEPT = 256
_VALUES = (type(None), bool, int, float, complex, str)


class Traced:
    """A graph on inputs of known shapes and dtypes. It compiles when it is first run."""

    def __init__(self, inputs: list[Tensor], outputs: Sequence[Any], name: str) -> None:
        self._inputs, self._outputs, self.name = inputs, list(map(graph_leaves.as_tensor, outputs)), name
        if any(y.shape is None or not all(type(n) is int for n in y.shape) for y in self._outputs):
            raise ShapeError(
                f"{name}: a bridge needs results whose shapes follow from those of the arguments"
            )
        if any(isinstance(tensor, RandomStream) for tensor in walk(self._outputs)):
            self._refuse_draws()
        self.results: Specs = tuple((y.shape, y.dtype) for y in self._outputs)
        self._derived: dict[Hashable, Traced] = {}

    @functools.cached_property
    def run(self) -> Callable[..., list[np.ndarray]]:
        # Not `compile`, with which every backward pass would move a layer's statistics again.
        function = Function(self._inputs, self._outputs, {}, "cpu", self.name)
        reserved = random_streams(self._outputs)  # of composites that wait, and may turn out to draw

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
        return tuple(n for n, (_, dtype) in enumerate(self.results) if dtypes.is_inexact(dtype))

    def backward(self, sources: tuple[int, ...], targets: tuple[int, ...]) -> Traced:
        """From the arguments and an upstream for each of `targets` to the gradient for each of `sources`."""

        def pull_back(upstream: list[Tensor]) -> list[Tensor]:
            return gradients(
                [self._outputs[n] for n in targets], [self._inputs[n] for n in sources], upstream
            )

        return self._derive((sources, targets), pull_back, [self.results[n] for n in targets], "gradient")

    def forward(self, sources: tuple[int, ...]) -> Traced:
        """From the arguments and a tangent for each of `sources` to the tangents of the `inexact` results."""

        def tangents(directions: list[Tensor]) -> list[Tensor]:
            xs, ys = [self._inputs[n] for n in sources], [self._outputs[n] for n in self.inexact]
            return jvp(lambda *_: ys, xs, directions)[1]

        specs = [(self._inputs[n].shape, self._inputs[n].dtype) for n in sources]
        return self._derive(sources, tangents, specs, "tangent")

    def _derive(self, key: Hashable, build: Callable[..., Any], more: Sequence[Any], word: str) -> Traced:
        """From this graph. The Python function is not run again, since what it read may have changed."""
        if key not in self._derived:
            added = _inputs_for(more, len(self._inputs))
            self._derived[key] = Traced([*self._inputs, *added], build(added), f"{word} of {self.name}")
        return self._derived[key]


def _inputs_for(specs: Sequence[Any], first: int = 0) -> list[Tensor]:
    return [graph_leaves.input(f"argument {n}", *spec) for n, spec in enumerate(specs, first)]


class PeerCall(NamedTuple):
    traced: Traced
    arrays: list[Any]  # the peer's, among the arguments
    nesting: Any  # of the results


class _Trace(NamedTuple):
    traced: Traced
    nesting: Any
    contents: bytes  # a digest of the arrays inside objects, which are compiled in


def tracer(
    function: Callable[..., Any], is_array: Callable[[Any], bool], dtype_of: Callable[[Any], np.dtype]
) -> Callable[[Any, Any], PeerCall]:
    """Arguments that are no arrays are passed as they are, with one trace for each value or state."""
    name, watcher = getattr(function, "__name__", "function"), Watcher(function)
    kept: OrderedDict[Hashable, _Trace] = OrderedDict()

    def trace(tree: Any, leaves: list[Any], specs: Specs) -> tuple[Traced, Any]:
        inputs = _inputs_for(specs)
        given = iter(inputs)
        args, kwargs = tree.fill(next(given) if is_array(leaf) else leaf for leaf in leaves)
        results, nesting = tree_flatten(function(*args, **kwargs))
        return Traced(inputs, results, name), nesting

    def call(args: Any, kwargs: Any) -> PeerCall:
        leaves, tree = tree_flatten((args, kwargs))
        arrays = [leaf for leaf in leaves if is_array(leaf)]
        others = [leaf for leaf in leaves if type(leaf) not in _VALUES and not is_array(leaf)]
        try:
            hash(tuple(others))
        except TypeError as error:
            raise TypeError(f"{name}: an argument is none of the peer's arrays, and {error}") from None
        objects = [*watcher.owners, *others, *(key for key in tree.dict_keys() if type(key) is not str)]
        # 1 equals 1.0 and 0.0 equals -0.0, but they may give other results.
        values = tuple([repr(leaf) if type(leaf) in _VALUES else is_array(leaf) for leaf in leaves])
        specs = tuple([(tuple(map(int, x.shape)), dtype_of(x)) for x in arrays])
        now = watcher.snapshot(objects)
        found = kept.get((tree, values, specs, now.state))
        if found is not None and found.contents == now.contents:
            return PeerCall(found.traced, arrays, found.nesting)
        with watcher.watching(objects) as watch:
            traced, nesting = trace(tree, leaves, specs)
        if watch.snapshot is not None:  # else it changed what it read, so the next call may differ
            kept[tree, values, specs, watch.snapshot.state] = _Trace(traced, nesting, watch.snapshot.contents)
            if len(kept) > _TRACES_KEPT:
                kept.popitem(last=False)
        return PeerCall(traced, arrays, nesting)

    return call
