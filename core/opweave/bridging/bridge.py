"""A function of tensors as a function of a peer's arrays: one trace for each form of the arguments."""

from __future__ import annotations

import copy
import functools
import importlib
import itertools
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from opweave.bridging.traced import ArrayType, Traced, loaded_from, on_its_own, saved_bytes
from opweave.execution.function import Function
from opweave.graph.leaves import input
from opweave.graph.sizes import Named, Size, taken_to_differ, unknowns_in
from opweave.transforms.argument_names import argument_names
from opweave.transforms.snapshots import Watcher
from opweave.trees import Tree, tree_flatten

_TRACES_KEPT = 256
_VALUES = (type(None), bool, int, float, complex, str, Size)


class PeerCall(NamedTuple):
    traced: Traced
    arrays: list[Any]  # the peer's, among the arguments
    nesting: Tree  # of the results


@dataclass
class _Trace:
    traced: Traced | None  # None if the function needs the values of its named sizes
    nesting: Any
    inequalities: tuple[Any, ...] = ()  # pairs of sizes that the function has taken to differ
    contents: bytes = b""  # a digest of the arrays inside objects, which are compiled in


class Bridge:
    """A subclass describes the peer's arrays, and has a `__call__` that runs what `prepared` gives.

    Arguments that are no arrays are passed as they are, with one trace for each value or state.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"a bridge takes a function, not {function!r}")
        self.function, self.__doc__ = function, function.__doc__
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self.__qualname__ = getattr(function, "__qualname__", self.__name__)
        self._watcher = Watcher(function)
        self._kept: OrderedDict[Hashable, _Trace] = OrderedDict()

    def is_array(self, leaf: Any) -> bool:
        raise NotImplementedError

    def dtype_of(self, array: Any) -> np.dtype:
        raise NotImplementedError

    def plain(self, leaf: Any) -> Any:
        """Return Python's number for a symbolic one of the peer's, and anything else as it is."""
        return leaf

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name where it has taken its function's, and else as its function, without the traces."""
        module, path = getattr(self.function, "__module__", None) or "", self.__qualname__.split(".")
        with suppress(AttributeError, ImportError):
            if _published(module, path) is self:
                return _published, (module, path)
        if isinstance(self.function, Function):
            return _around_saved, (type(self), saved_bytes(self.function))
        return type(self), (self.function,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Bridge:
        """A method goes with the copy of its object. A graph cannot be copied, and is shared."""
        try:
            function = copy.deepcopy(self.function, memo)
        except TypeError:
            if isinstance(self.function, MethodType):
                raise
            return self
        return self if function is self.function else type(self)(function)

    def prepared(self, args: Any, kwargs: Any) -> PeerCall:
        """Return the trace for these arguments. A size that the peer keeps symbolic stays so, if it can."""
        leaves, tree = tree_flatten((args, kwargs))
        arrays = [leaf for leaf in leaves if self.is_array(leaf)]
        shapes = [x.shape for x in arrays]
        if symbols := dict.fromkeys([str(n) for shape in shapes for n in shape if type(n) is not int]):
            names = {symbol: Size.of(Named(f"n{number}")) for number, symbol in enumerate(symbols)}
            trace = self._trace(leaves, tree, names)
            # Each comparison of the peer's symbols becomes one of its guards.
            if trace.traced and all(a != b for a, b in trace.traced.size_for(trace.inequalities, shapes)):
                return PeerCall(trace.traced, arrays, trace.nesting)
        trace = self._trace(leaves, tree, {})
        assert trace.traced is not None
        return PeerCall(trace.traced, arrays, trace.nesting)

    def _trace(self, leaves: list[Any], tree: Tree, names: dict[str, Size]) -> _Trace:
        """`names` has a size for each of the peer's symbols that is to stay one."""

        def size(n: Any) -> Any:
            return n if type(n) is int else names[str(n)] if names else int(n)

        def described(leaf: Any) -> Any:
            if self.is_array(leaf):
                return ArrayType(tuple(map(size, leaf.shape)), self.dtype_of(leaf))
            is_size = names and type(leaf) not in _VALUES and hasattr(leaf, "__index__")
            return names[str(leaf)] if is_size and str(leaf) in names else self.plain(leaf)

        given = list(map(described, leaves))
        others = [leaf for leaf in given if type(leaf) not in (*_VALUES, ArrayType)]
        try:
            hash(tuple(others))
        except TypeError as error:
            raise TypeError(
                f"{self.__name__}: an argument is none of the peer's arrays, and {error}"
            ) from None
        objects = [*self._watcher.owners, *others, *(key for key in tree.dict_keys() if type(key) is not str)]
        # 1 equals 1.0 and 0.0 equals -0.0, but they may give other results.
        form = tree, *[repr(x) if type(x) in _VALUES else type(x) is ArrayType and x for x in given]
        now = self._watcher.snapshot(objects)
        found = self._kept.get((form, now.state))
        if found is not None and found.contents == now.contents:
            return found
        with self._watcher.watching(objects) as watch:
            trace = self._with_names(given, tree) if names else self._new_trace(given, tree)
        if watch.snapshot is not None:  # else it changed what it read, so the next call may differ
            trace.contents = watch.snapshot.contents
            self._kept[form, watch.snapshot.state] = trace
            if len(self._kept) > _TRACES_KEPT:
                self._kept.popitem(last=False)
        return trace

    def _with_names(self, given: list[Any], tree: Tree) -> _Trace:
        pairs: list[tuple[Any, Any]] = []
        token = taken_to_differ.set(pairs)
        try:
            trace = self._new_trace(given, tree)
        except Exception:  # if the fault is the function's own, a trace with plain sizes raises it again
            return _Trace(None, None)
        finally:
            taken_to_differ.reset(token)
        trace.inequalities = tuple(pairs)
        named = {*unknowns_in(tuple(leaf.shape for leaf in given if type(leaf) is ArrayType))}
        return trace if named.issuperset(unknowns_in(trace.inequalities)) else _Trace(None, None)

    def _new_trace(self, given: list[Any], tree: Tree) -> _Trace:
        with on_its_own():
            leaves = [
                input(name, *leaf) if type(leaf) is ArrayType else leaf
                for name, leaf in zip(argument_names(self.function, tree), given, strict=True)
            ]
            args, kwargs = tree.fill(leaves)
            results, nesting = tree_flatten(self.function(*args, **kwargs))
            inputs = list(itertools.compress(leaves, (type(leaf) is ArrayType for leaf in given)))
            return _Trace(Traced(inputs, results, self.__name__), nesting)


def _published(module: str, path: Sequence[str]) -> Any:
    found = sys.modules.get(module) or (importlib.import_module(module) if module else None)
    return functools.reduce(getattr, path, found)


def _around_saved(kind: type[Bridge], data: bytes) -> Bridge:
    return kind(loaded_from(data))
