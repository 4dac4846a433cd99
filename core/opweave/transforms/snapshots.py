"""The state of the objects that a jitted function takes, so that no trace outlives what it has read.

A snapshot is a pickle that is only ever compared. Of an instance of a Python class it holds the attributes
that some trace has read, so a data set or a step count beside the weights costs nothing. Reads from a class
(`cls.k`, `type(m).k`, `super().k`) cannot be watched, so it holds all the data of the classes.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import inspect
import io
import itertools
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from opweave.execution.function import Function
from opweave.graph import dlpack
from opweave.graph.node_type import NodeType
from opweave.graph.tensor import Tensor, next_serial

_IMMUTABLE_TYPE = 1 << 8  # among a class's flags
_EVERYTHING = frozenset({"__dict__", "__getstate__", "__reduce_ex__"})  # how `vars` and `copy` read
_DATA = (bool, int, float, complex, str, tuple, list, dict, set, np.ndarray, np.generic, Tensor)
_SMALL_BYTES = 1 << 20
_unique = itertools.count()
_watching = threading.RLock()  # held while classes are instrumented


class _Kept(tuple[Any, ...]):
    """Objects whose addresses a snapshot holds. Kept alive with it, so that no other gets one of those."""

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


class ObjectState(NamedTuple):
    state: tuple[bytes, _Kept] | None  # all but the contents of arrays; None without objects
    contents: bytes  # a digest of those


_EMPTY = ObjectState(None, b"")


def _holds_state(function: Any) -> bool:
    """Whether a callable brings an object with it, as a method, a partial or a layer does."""
    return not isinstance(function, FunctionType | NodeType | type)


class _Pickler(pickle.Pickler):
    """Describes an object as `(int, (address,), state)`.

    `reads` names the attributes that matter, by class. Without it all do, but large arrays are not read.
    """

    def __init__(self, reads: Mapping[type, Sequence[str]] | None) -> None:
        self.file, self.digest, self.reads = io.BytesIO(), hashlib.sha256(), reads
        self.kept: list[Any] = []
        self.classes: set[type] = set()
        super().__init__(self.file, 4)

    def snapshot(self, objects: list[Any]) -> ObjectState:
        try:
            self.dump(objects)
        except RecursionError:
            raise TypeError("jit: an argument holds objects that are nested too deeply to compare") from None
        return ObjectState((self.file.getvalue(), _Kept(self.kept)), self.digest.digest())

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is int:
            return NotImplemented
        if isinstance(value, Tensor):
            return int, (-value.serial,)
        if (array := _numbers_in(value)) is not None:
            if self.reads is not None or array.nbytes <= _SMALL_BYTES:
                self.digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return int, (0,), (id(kind), array.shape, array.dtype.descr, getattr(value, "__dict__", None))
        if kind is MethodType:
            return int, (0,), (value.__func__, value.__self__)
        if isinstance(value, NodeType | Function | np.ufunc):
            return self._with_address(value, None)
        if isinstance(value, type):
            return self._with_address(value, _class_data(value))
        if isinstance(value, ModuleType):
            return self._with_address(value, _public_data(value))
        if kind is FunctionType:
            held = value.__defaults__, value.__kwdefaults__, _closure(value), vars(value)
            return self._with_address(value, held)
        state = self._attributes(value) if _is_plain(kind) else _reduced(value)
        by_value = kind.__eq__ is not object.__eq__ and state is not None
        return self._with_address(kind if by_value else value, state)

    def _with_address(self, value: Any, state: Any) -> Any:
        self.kept.append(value)
        return int, (id(value),), state

    def _attributes(self, value: Any) -> Any:
        kind = type(value)
        self.classes.add(kind)
        own: Any = object.__getstate__(value) or {}
        own = {**(own[0] or {}), **own[1]} if isinstance(own, tuple) else own  # with slots
        if self.reads is None or (names := self.reads.get(kind)) is None:
            return own, kind
        if not _EVERYTHING.isdisjoint(names):
            names = [*own, *(name for name in names if name not in _EVERYTHING)]
        found = {}
        for name in names:
            if name in own:
                found[name] = own[name]
            elif not hasattr(shared := getattr(kind, name, property), "__get__"):  # no method, and not absent
                found[name] = shared
        return found, kind


def _numbers_in(value: Any) -> np.ndarray | None:
    """The memory of an array, NumPy's or another library's."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else np.asarray(value)
    if hasattr(type(value), "__dlpack__"):
        with contextlib.suppress(BufferError, RuntimeError, TypeError):  # it is on a GPU, or needs a gradient
            return dlpack.borrow(value)
    return None


def _is_plain(kind: Any) -> bool:
    """Whether its instances are no more than their attributes, and these are read in the usual way."""
    return (
        kind.__new__ is object.__new__
        and kind.__reduce__ is object.__reduce__
        and kind.__getattribute__ is object.__getattribute__
        and not kind.__flags__ & _IMMUTABLE_TYPE
    )


def _reduced(value: Any) -> Any:
    """What pickling would keep of `value`, or else the objects that it refers to."""
    if isinstance(value, weakref.ref):
        return [value()]
    try:
        parts = value.__reduce_ex__(4)
    except Exception:  # a lock, a file, a generator: each refuses in its own way
        # An iterator that hides its position never counts as unchanged.
        return next(_unique) if isinstance(value, Iterator) else gc.get_referents(value) or None
    if isinstance(parts, str):
        return None
    return [*parts[:3], *(list(items or ()) for items in parts[3:5])]


def _is_standard(module: Any) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _public_data(module: ModuleType) -> Any:
    """The settings in a module of the user's."""
    if _is_standard(module.__name__):
        return None
    return {name: item for name, item in vars(module).items() if name[0] != "_" and isinstance(item, _DATA)}


def _class_data(kind: type) -> Any:
    """What a class and its bases hold, but for methods, Python's own entries and counters of instances."""
    return [
        (name, item)
        for base in kind.__mro__[:-1]
        if not _is_standard(base.__module__)
        for name, item in vars(base).items()
        if type(item) is not FunctionType
        and not (name[0] == "_" == name[-1] or name == "_abc_impl")
        and not (hasattr(type(item), "__get__") or isinstance(item, Iterator))
    ] or None


def _closure(function: Callable[..., Any]) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not assigned yet
            values.append(cell.cell_contents)
    return values


@dataclass
class Watch:
    snapshot: ObjectState | None = None  # for which the trace holds; None if it changed what it read


class Watcher:
    """Takes snapshots for one traced function, and learns from its traces which attributes they need."""

    def __init__(self, function: Callable[..., Any]) -> None:
        owner = inspect.unwrap(function, stop=_holds_state)
        self.owners = (
            [owner] if _holds_state(owner) else []
        )  # a layer or a method's object is an argument too
        self._reads: dict[type, list[str]] = {}

    def snapshot(self, objects: list[Any]) -> ObjectState:
        return _Pickler(self._reads).snapshot(objects) if objects else _EMPTY

    @contextlib.contextmanager
    def watching(self, objects: list[Any]) -> Iterator[Watch]:
        """Around a trace. Afterwards the `Watch` has the snapshot under which to keep it."""
        if not objects:
            yield Watch(_EMPTY)
            return
        with _watching:
            watch, known, everything = Watch(), self._reads, _Pickler(None)
            whole = everything.snapshot(objects)
            before = self.snapshot(objects) if everything.classes <= known.keys() else None
            read = {kind: set(known.get(kind, ())) for kind in everything.classes}
            with contextlib.ExitStack() as stack:
                for kind, names in read.items():
                    stack.enter_context(_recording(kind, names))
                yield watch
            reads = known | {kind: sorted(names) for kind, names in read.items()}
            after = _Pickler(reads).snapshot(objects)
            if (reads == known and after == before) or _Pickler(None).snapshot(objects) == whole:
                watch.snapshot, self._reads = after, reads
            else:  # a layer looks at all that it holds while it builds itself, and need not do so again
                learned = {
                    kind: (names - _EVERYTHING).union(known.get(kind, ())) for kind, names in read.items()
                }
                self._reads = known | {kind: sorted(names) for kind, names in learned.items()}


@contextlib.contextmanager
def _recording(kind: type, names: set[str]) -> Iterator[None]:
    """Adds to `names` each attribute that is read from an instance of `kind` in the block."""

    first = next_serial()

    def read(instance: Any, name: str) -> Any:
        value = None
        try:
            value = object.__getattribute__(instance, name)
            return value
        finally:
            # A tensor that the trace itself has computed and put there says nothing of the object.
            own = isinstance(value, Tensor) and value.inputs and value.serial > first
            if type(instance) is kind and not own:
                names.add(name)

    type.__setattr__(kind, "__getattribute__", read)
    try:
        yield
    finally:
        type.__delattr__(kind, "__getattribute__")
