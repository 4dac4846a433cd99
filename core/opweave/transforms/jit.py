"""`ow.jit`: trace once for each set of shapes, then call native code."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from opweave.execution.function import Function, compile
from opweave.graph.arrays import as_array
from opweave.graph.leaves import FedNumber, input
from opweave.graph.tensor import Tensor
from opweave.graph.trees import Tree, flatten
from opweave.transforms.tracing import builds_graph, is_array, tracing

_MAX_TRACES = 256
_NUMBERS = {int: np.dtype(np.int64), float: np.dtype(np.float64), complex: np.dtype(np.complex128)}


class _Static:
    """Keeps an argument whole, as one leaf that is part of the key."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Compiled(NamedTuple):
    function: Function
    limits: dict[int, tuple[int, int]]  # of the leaves that are Python integers, by position


class Jitted:
    def __init__(
        self, function: Callable[..., Any], numbers: Iterable[int], names: Iterable[str], device: str
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {function!r}")
        functools.update_wrapper(self, function)
        self._function, self._device = function, device
        self._numbers, self._names = set(numbers), set(names)
        if self._numbers or self._names:
            parameters = inspect.signature(function).parameters.values()
            named = [p.name for p in itertools.takewhile(lambda p: p.kind != p.VAR_POSITIONAL, parameters)]
            if min(self._numbers, default=0) < (-len(named) if len(named) == len(parameters) else 0):
                raise ValueError(f"jit: static_argnums={min(self._numbers)} names no parameter")
            self._names |= {named[n] for n in self._numbers if n < len(named)}
            self._numbers |= {named.index(name) for name in self._names if name in named}
        self._traces: OrderedDict[Any, _Compiled] = OrderedDict()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name where it has taken its function's, and else without its traces."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self._function, self._numbers, self._names, self._device)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or self._numbers) and all([type(arg) is np.ndarray for arg in args]):  # noqa: C419 (faster)
            key: Any = tuple([(arg.shape, arg.dtype) for arg in args])
            if (trace := self._traces.get(key)) is not None and not builds_graph(()):
                return trace.function(*args)
        else:
            key = None
        marked = [_Static(a) if n in self._numbers else a for n, a in enumerate(args)]
        leaves, tree = flatten(
            (marked, {k: _Static(v) if k in self._names else v for k, v in kwargs.items()})
        )
        if builds_graph(leaves):
            return self._function(*args, **kwargs)
        return self._run([as_array(leaf) if is_array(leaf) else leaf for leaf in leaves], tree, key)

    def _run(self, leaves: list[Any], tree: Tree, key: Any = None) -> Any:
        key = (tree, *map(_signature, leaves)) if key is None else key
        try:
            trace = self._traces.get(key)
        except TypeError as error:
            raise TypeError(
                f"jit: an argument that is static, or is no array, number or container, has an {error}"
            ) from None
        if trace is None:
            trace = self._traces[key] = self._trace(leaves, tree)
            if len(self._traces) > _MAX_TRACES:
                self._traces.popitem(last=False)
        for number, (low, high) in trace.limits.items():
            if not low <= leaves[number] <= high:  # fed, it would wrap around
                return self._run([*leaves[:number], _Static(leaves[number]), *leaves[number + 1 :]], tree)
        return trace.function(
            *[np.asarray(leaf, _NUMBERS.get(type(leaf))) for leaf in leaves if _is_fed(leaf)]
        )

    def _trace(self, leaves: list[Any], tree: Tree) -> _Compiled:
        inputs = []
        traced = [leaf.value if isinstance(leaf, _Static) else leaf for leaf in leaves]
        for number, leaf in enumerate(leaves):
            if _is_fed(leaf):
                plain = _NUMBERS.get(type(leaf))
                inputs.append(
                    input(f"argument {number}", np.shape(leaf), leaf.dtype if plain is None else plain)
                )
                traced[number] = inputs[-1] if plain is None else FedNumber(inputs[-1])
        args, kwargs = tree.fill(traced)
        try:
            with tracing():
                outputs = self._function(*args, **kwargs)
        except TypeError as error:
            if any(type(leaf) in _NUMBERS for leaf in leaves):
                error.add_note("Under ow.jit a Python number is a tensor, unless static_argnums lists it.")
            raise
        function = compile(
            inputs, outputs, device=self._device, name=getattr(self._function, "__name__", None)
        )
        return _Compiled(
            function, {n: traced[n].limits for n, leaf in enumerate(leaves) if type(leaf) is int}
        )


def _is_fed(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or type(leaf) in _NUMBERS


def _signature(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    if type(leaf) in _NUMBERS:
        return type(leaf)
    return _exactly(leaf.value if isinstance(leaf, _Static) else leaf)


def _exactly(value: Any) -> Any:
    """A key that tells apart what is equal and yet acts otherwise: `(1,)` and `(1.0,)`, 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    return type(value), value.serial if isinstance(value, Tensor) else value


def jit(
    function: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    device: str = "cpu",
) -> Any:
    """Compile a function of arrays, or of nested lists, tuples and dicts of them, for each set of shapes.

    Python numbers are fed, and take the dtype of the tensors beside them. Bools, strings, variables, other
    hashable objects and the `static_*` arguments are passed as they are, with one trace for each value.
    What the function reads from elsewhere is fixed when it is traced, variables aside.
    """
    numbers = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    wrap = functools.partial(Jitted, numbers=numbers, names=names, device=device)
    return wrap if function is None else wrap(function)
