"""`ow.jit`: trace once for each set of shapes, then call native code."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

import numpy as np

from opweave.execution.function import Function, compile
from opweave.graph.arrays import as_array
from opweave.graph.leaves import FedNumber, input
from opweave.graph.tensor import Tensor
from opweave.graph.trees import flatten
from opweave.transforms.tracing import builds_graph, is_array, tracing

_MAX_TRACES = 256
_NUMBERS = {int: np.dtype(np.int64), float: np.dtype(np.float64), complex: np.dtype(np.complex128)}


class _Static:
    """Keeps an argument whole, as one leaf that is part of the key."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Jitted:
    def __init__(
        self, function: Callable[..., Any], numbers: Iterable[int], names: Iterable[str], device: str
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._device = function, device
        self._numbers, self._names = set(numbers), set(names)
        if self._numbers or self._names:
            parameters = list(inspect.signature(function).parameters)
            self._names |= {parameters[n] for n in self._numbers if n < len(parameters)}
            self._numbers |= {parameters.index(name) for name in self._names if name in parameters}
        self._traces: OrderedDict[Any, Function] = OrderedDict()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs or self._numbers) and all([type(arg) is np.ndarray for arg in args]):  # noqa: C419 (faster)
            key: Any = tuple([(arg.shape, arg.dtype) for arg in args])
            if key in self._traces and not builds_graph(()):
                return self._traces[key](*args)
        else:
            key = None
        marked = [_Static(a) if n in self._numbers else a for n, a in enumerate(args)]
        leaves, tree = flatten(
            (marked, {k: _Static(v) if k in self._names else v for k, v in kwargs.items()})
        )
        if builds_graph(leaves):
            return self._function(*args, **kwargs)
        leaves = [as_array(leaf) if is_array(leaf) else leaf for leaf in leaves]
        key = (tree, *map(_signature, leaves)) if key is None else key
        try:
            function = self._traces.get(key)
        except TypeError as error:
            raise TypeError(
                f"jit: an argument is no array, number or container of them, and {error}"
            ) from None
        if function is None:
            function = self._traces[key] = self._trace(leaves, tree)
            if len(self._traces) > _MAX_TRACES:
                self._traces.popitem(last=False)
        return function(*[np.asarray(leaf, _NUMBERS.get(type(leaf))) for leaf in leaves if _is_fed(leaf)])

    def _trace(self, leaves: list[Any], tree: Any) -> Function:
        inputs, traced = [], []
        for number, leaf in enumerate(leaves):
            if _is_fed(leaf):
                name, plain = f"argument {number}", type(leaf) in _NUMBERS
                inputs.append(
                    FedNumber(name, _NUMBERS[type(leaf)]) if plain else input(name, leaf.shape, leaf.dtype)
                )
            traced.append(inputs[-1] if _is_fed(leaf) else leaf.value if isinstance(leaf, _Static) else leaf)
        args, kwargs = tree.fill(traced)
        with tracing():
            outputs = self._function(*args, **kwargs)
        return compile(inputs, outputs, device=self._device, name=getattr(self._function, "__name__", None))


def _is_fed(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or type(leaf) in _NUMBERS


def _signature(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    if type(leaf) in _NUMBERS:
        return type(leaf)
    value = leaf.value if isinstance(leaf, _Static) else leaf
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
