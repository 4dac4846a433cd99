"""Nested containers, dataclasses and registered classes as a flat list of leaves, and back, on `optree`.

A dataclass holds settings beside its data: strings, flags, functions, counts. To optree they are leaves like
any other. `flatten` moves them into the structure, where they are *static*: no transform maps over them.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import re
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, TypeVar

MAX_DEPTH = 100
Path = tuple[Any, ...]
Class = TypeVar("Class", bound=type)

_NAMESPACE = "opweave"
_DICTS = (dict, OrderedDict, defaultdict)
_MAX_TYPES = 4096
_registering = threading.RLock()
_leaf_types: set[type] = set()  # those known not to be nodes
_data_types: set[type] = set()  # those of them that are never static
_dataclasses: dict[type, _Fields] = {}
_nodes: set[type] = set()  # the classes that optree has been told of
_libraries: list[TreeLibrary] = []


class TreeLibrary(Protocol):
    """Another framework's registry of the classes that are trees."""

    def has(self, kind: type, /) -> bool: ...

    def taken_apart(self, instance: Any, /) -> tuple[Any, Any]:
        """Return the children, and a structure that compares and hashes by value."""

    def put_together(self, structure: Any, children: Any, /) -> Any: ...

    def static_fields(self, instance: Any, /) -> Collection[str]:
        """Return the fields of a dataclass that the framework does not take for children."""


class Static:
    """Keeps a value whole, as one leaf that is part of the structure."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and is_same(self.value, other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


class _Place(Enum):
    """Where a leaf lies, which tells whether it is data."""

    PLAIN = "in no dataclass"
    FIELD = "in a dataclass"
    COUNT = "in a field that is annotated as an int, or not at all"
    DECLARED = "in a field that is declared static"


@dataclasses.dataclass(init=False, eq=False, repr=False)
class Record(SimpleNamespace):
    """What a saved function gives in the place of a dataclass, since a file names no class."""


class Tree:
    """The containers without their leaves. Equal structures compare and hash equal."""

    __slots__ = ("_count", "_spec", "_static", "is_leaf")

    def __init__(self, spec: Any, static: tuple[tuple[int, Any], ...] = ()) -> None:
        """`static` has the values of some of optree's leaves, by position."""
        self._spec, self._static, self._count = spec, static, spec.num_leaves - len(static)
        self.is_leaf: bool = self._count == 1 and spec.num_nodes == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._spec == other._spec and is_same(self._static, other._static)

    def __hash__(self) -> int:
        return hash(self._spec)

    def __repr__(self) -> str:
        return f"<Tree {self._spec}{f', with {self.static()}' if self._static else ''}>"

    @property
    def container(self) -> Any:
        """A type; None for a leaf or a static value."""
        return self._spec.type

    @property
    def keys(self) -> Path:
        """The key, field or position of each child."""
        return getattr(self.container, "_fields", None) or tuple(self._spec.entries())

    @property
    def children(self) -> tuple[Tree, ...]:
        found, start = [], 0
        for spec in self._spec.children():
            stop = start + spec.num_leaves
            found.append(Tree(spec, tuple((n - start, v) for n, v in self._static if start <= n < stop)))
            start = stop
        return tuple(found)

    def fill(self, leaves: Iterable[Any]) -> Any:
        """Return the containers with the first of `leaves` in them."""
        if self._static or type(leaves) is not list or len(leaves) != self._count:
            leaves = list(islice(leaves, self._count))
            if len(leaves) < self._count:
                raise ValueError(f"the tree has {self._count} leaves, but only {len(leaves)} are given")
            for position, value in self._static:
                leaves.insert(position, value)
        return self._spec.unflatten(leaves)

    def paths(self) -> list[Path]:
        """For each leaf, the keys, fields or positions that lead to it."""
        static = dict(self._static)
        return [path for position, path in enumerate(_paths(self._spec)) if position not in static]

    def static(self) -> dict[Path, Any]:
        """The static values by their paths."""
        paths = _paths(self._spec) if self._static else []
        return {paths[position]: _unwrapped(value) for position, value in self._static}

    def in_dataclasses(self) -> Sequence[int]:
        """For a tree from `flatten_all`, the positions of the leaves that lie in a dataclass."""
        return _layout(self._spec).in_dataclasses

    def dict_keys(self) -> list[Any]:
        """All that it compares with `==`: dicts' keys, static values and registered classes' own data."""
        found = [_unwrapped(value) for _, value in self._static]

        def note(kind: type, data: Any, _children: Any) -> None:
            if isinstance(data, Static):
                found.append(data.value)
            elif issubclass(kind, dict):
                found.extend(data[1] if kind is defaultdict else data)

        self._spec.walk([None] * self._spec.num_leaves, note)
        return found

    def parts_of(self, value: Any) -> list[Any] | None:
        """What `value` has for each child, if it is such a container. A dict may stand for a dataclass."""
        kind, keys = self.container, self.keys
        if kind in _dataclasses and is_record(value) and (type(value) is kind or kind is Record):
            value = _attributes(value)
        if kind in _dataclasses or issubclass(kind, dict):
            if not isinstance(value, dict) or not value.keys() <= set(keys):
                return None
            absent = (child for key, child in zip(keys, self.children, strict=True) if key not in value)
            fits = len(value) == len(keys) or (kind in _dataclasses and not any(c._count for c in absent))
            return list(map(value.get, keys)) if fits else None
        if kind in _nodes and type(value) is kind:
            value = _optree().tree_flatten_one_level(value, namespace=_NAMESPACE).children
        return list(value) if isinstance(value, list | tuple | deque) and len(value) == len(keys) else None

    def leaves_of(self, value: Any) -> list[Any] | None:
        """What `value` has for each leaf, if it is nested like this or is a flat list of as many.

        Dicts go by key, and None stands for all the leaves in its place.
        """
        found = self._matched(value)
        flat = value if isinstance(value, list | tuple) else [value]
        if found is None and len(flat) == self._count and not any(map(_has_keys, flat)):
            return list(flat)
        return found

    def _matched(self, value: Any) -> list[Any] | None:
        if self.is_leaf or value is None or not self._spec.num_children:
            return [value] * self._count
        if (items := self.parts_of(value)) is None:
            return None
        parts: list[Any] = [child._matched(item) for child, item in zip(self.children, items, strict=True)]
        return None if any(part is None for part in parts) else [leaf for part in parts for leaf in part]


def flatten(value: Any, data: Collection[Path] = ()) -> tuple[list[Any], Tree]:
    """Return the leaves of `value` and its structure. None is an empty container.

    What lies at one of the paths `data` is a leaf even if it would be static.
    """
    leaves, spec = _flattened(value, None)
    if _data_types.issuperset(map(type, leaves)):
        return leaves, Tree(spec)
    places = _layout(spec).places
    static = {n: leaf for n, leaf in enumerate(leaves) if _is_static(leaf, places[n])}
    if static and data:
        paths = _paths(spec)
        static = {n: leaf for n, leaf in static.items() if paths[n] not in data or type(leaf) is Static}
    return [leaf for n, leaf in enumerate(leaves) if n not in static], Tree(spec, tuple(static.items()))


def flatten_all(value: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Tree]:
    """Like `flatten`, with the static values among the leaves. Declared ones come as `Static`."""
    leaves, spec = _flattened(value, is_leaf)
    return leaves, Tree(spec)


def tree_flatten(tree: Any) -> tuple[list[Any], Tree]:
    """Return the leaves of nested containers, dataclasses and registered classes, and their structure."""
    return flatten(tree)


def tree_leaves(tree: Any) -> list[Any]:
    """Return the leaves of a tree, in the order of its items, keys and fields."""
    return flatten(tree)[0]


def tree_unflatten(structure: Tree, leaves: Iterable[Any]) -> Any:
    """Return the tree with this structure from `tree_flatten` and these leaves."""
    if not isinstance(structure, Tree):
        raise TypeError(f"tree_unflatten takes a structure from tree_flatten first, not {structure!r:.200}")
    leaves = list(leaves)
    if len(leaves) != structure._count:
        raise ValueError(f"tree_unflatten: the tree has {structure._count} leaves, not {len(leaves)}")
    return structure.fill(leaves)


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Return a tree like `tree` with `f(leaf, *others)` for each leaf, where `others` come from `rest`.

    The other trees must have the same containers and keys, at least down to the leaves of the first.
    """
    leaves, structure = flatten(tree)
    static, columns = dict(structure._static), [leaves]
    for number, other in enumerate(rest, 2):
        flatten(other)  # so that its classes are known
        try:
            found = structure._spec.flatten_up_to(other)
        except ValueError as error:
            raise ValueError(
                f"tree_map: tree {number} is not nested like the first: {error!s:.400}"
            ) from None
        columns.append([leaf for n, leaf in enumerate(found) if n not in static])
    return structure.fill([f(*row) for row in zip(*columns, strict=True)])


def register_tree_node(
    cls: Class, flatten: Callable[[Any], tuple[Iterable[Any], Any]], unflatten: Callable[[Any, Any], Any]
) -> Class:
    """Make the instances of `cls` trees. A dataclass is one without this.

    `flatten(instance)` gives `(children, static)`, and `unflatten(static, children)` builds an instance
    from them. It must not check the children, which may be tensors, gradients or anything else.
    """
    if not isinstance(cls, type) or not callable(flatten) or not callable(unflatten):
        raise TypeError(f"register_tree_node takes a class and two functions, not {cls!r} and so on")
    if cls in (*_DICTS, list, tuple, deque, type(None), bool, int, str) or _is_data_type(cls):
        raise TypeError(f"register_tree_node: {cls.__name__} already has its place in trees")

    def taken_apart(instance: Any) -> tuple[Any, Static]:
        found = flatten(instance)
        if not isinstance(found, tuple) or len(found) != 2 or _is_data_type(type(found[0])):
            raise TypeError(f"the flatten function of {cls.__name__} must return ((child, ...), static)")
        return tuple(found[0]), Static(found[1])

    with _registering:
        _register(cls, taken_apart, lambda static, children: unflatten(static.value, children))
        _dataclasses.pop(cls, None)
    return cls


def register_tree_library(library: TreeLibrary) -> None:
    """Make trees of the classes that another framework has registered, as they are met."""
    with _registering:
        _libraries.append(library)
        _leaf_types.clear()
        _data_types.clear()


def is_record(value: Any) -> bool:
    """Whether `value` is a dataclass that `flatten` has taken apart field by field."""
    return type(value) in _dataclasses


def is_record_class(kind: type) -> bool:
    return kind in _dataclasses


def is_data(value: Any) -> bool:
    """Whether `value` is an array, a tensor, a size or a float."""
    return type(value) in _data_types or _is_data_type(type(value))


def is_same(a: Any, b: Any) -> bool:
    """Whether two static values act alike. 1 and 1.0 do not, nor do 0.0 and -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, dict):
        return is_same(list(a.items()), list(b.items()))
    if is_data(a):
        return not isinstance(a, Collection) and repr(a) == repr(b)
    try:
        return bool(a == b)
    except (TypeError, ValueError):  # it compares the arrays that it holds
        return False


@functools.cache
def _optree() -> Any:
    import optree  # noqa: PLC0415 (it would add 7% to the time of `import opweave`)

    # The setting lasts as long as its context, which therefore must not be collected, even at exit.
    order = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
    order.__enter__()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(order))
    return optree


def _flattened(value: Any, is_leaf: Callable[[Any], bool] | None) -> tuple[list[Any], Any]:
    try:
        while True:
            known = len(_nodes)
            leaves, spec = _optree().tree_flatten(value, is_leaf, namespace=_NAMESPACE)
            if not _leaf_types.issuperset(map(type, leaves)):
                _classify({type(leaf): leaf for leaf in leaves if type(leaf) not in _leaf_types})
            if len(_nodes) == known:
                break
        if spec.num_nodes - spec.num_leaves <= MAX_DEPTH or _layout(spec).depth <= MAX_DEPTH:
            return leaves, spec
    except RecursionError:
        if is_leaf is None:  # a dataclass that refers back to itself is an object, and no tree
            return _flattened(value, is_record)
    raise ValueError(f"containers are nested more than {MAX_DEPTH} deep")


def _classify(instances: dict[type, Any]) -> None:
    """Tell optree of the classes among these that are trees, and note the others as leaves."""
    with _registering:
        if len(_leaf_types) > _MAX_TYPES:
            _leaf_types.clear()
            _data_types.clear()
        for kind in instances.keys() - _nodes:
            library = next((library for library in _libraries if library.has(kind)), None)
            if library and not _is_plain_dataclass(kind):
                _register(kind, library.taken_apart, library.put_together)
            elif issubclass(kind, dict):
                _register(kind, _dict_parts, lambda keys, values: dict(zip(keys, values, strict=True)))
            elif _is_plain_dataclass(kind):
                _dataclasses[kind] = fields = _Fields(kind)
                fields.static.update(library.static_fields(instances[kind]) if library else ())
                _register(kind, fields.taken_apart, fields.put_together)
            else:
                _data_types.update([kind] if _is_data_type(kind) else [])
                _leaf_types.add(kind)


def _register(kind: type, take_apart: Callable[..., Any], put_together: Callable[..., Any]) -> None:
    if kind in _nodes:
        _optree().unregister_pytree_node(kind, namespace=_NAMESPACE)
    _optree().register_pytree_node(kind, take_apart, put_together, namespace=_NAMESPACE)
    _nodes.add(kind)
    _leaf_types.discard(kind)


def _dict_parts(mapping: dict[Any, Any]) -> tuple[Any, Path, Path]:
    return tuple(mapping.values()), tuple(mapping), tuple(mapping)


def _is_plain_dataclass(kind: type) -> bool:
    """One that is an array, or owns variables as a layer does, stays whole."""
    return dataclasses.is_dataclass(kind) and not (_is_data_type(kind) or hasattr(kind, "named_variables"))


def _is_data_type(kind: type) -> bool:
    protocols = ("__array__", "__array_ufunc__", "__dlpack__")
    return not issubclass(kind, str | bytes | type) and (
        issubclass(kind, float | complex) or any(hasattr(kind, name) for name in protocols)
    )


def _is_static(leaf: Any, place: _Place) -> bool:
    if place is _Place.PLAIN or is_data(leaf):
        return False
    return type(leaf) is not int or place is not _Place.FIELD


def _has_keys(value: Any) -> bool:
    return isinstance(value, dict) or is_record(value)


def _unwrapped(leaf: Any) -> Any:
    return leaf.value if type(leaf) is Static else leaf


def _attributes(instance: Any) -> dict[str, Any]:
    """The fields that are set, and what `__post_init__` has added, but not what a property has cached."""
    fields = _dataclasses[type(instance)]
    own = getattr(instance, "__dict__", {})
    if tuple(own) == fields.names:
        return own
    found = {name: getattr(instance, name) for name in fields.names if hasattr(instance, name)}
    return found | {name: item for name, item in own.items() if name not in fields.transient}


class _Fields:
    """Takes one dataclass apart, and puts it together without `__init__`, which may check or convert."""

    def __init__(self, kind: type) -> None:
        fields = dataclasses.fields(kind)
        self.kind, self.names = kind, tuple(field.name for field in fields)
        self.new: Any = next(base.__new__ for base in kind.__mro__ if not hasattr(base.__new__, "__code__"))
        cached = (
            name
            for base in kind.__mro__
            for name, item in vars(base).items()
            if isinstance(item, functools.cached_property)
        )
        self.transient = {*cached, "__orig_class__"}
        self.static = {field.name for field in fields if field.metadata.get("static")}
        self.numeric = {field.name for field in fields if not re.search(r"\bint\b", str(field.type))}

    def place(self, name: str) -> _Place:
        return (
            _Place.DECLARED if name in self.static else _Place.FIELD if name in self.numeric else _Place.COUNT
        )

    def taken_apart(self, instance: Any) -> tuple[Any, Path, Path]:
        items = _attributes(instance)
        if self.static:
            items = {name: Static(item) if name in self.static else item for name, item in items.items()}
        return tuple(items.values()), (names := tuple(items)), names

    def put_together(self, names: Path, children: Iterable[Any]) -> Any:
        instance = self.new(self.kind)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(instance, name, child.value if type(child) is Static else child)
        return instance


class _Layout(NamedTuple):
    depth: int
    places: list[_Place]  # of optree's leaves
    in_dataclasses: Sequence[int] = ()


@functools.lru_cache(maxsize=256)
def _layout(spec: Any) -> _Layout:
    def joined(kind: type, names: Any, children: Sequence[_Layout]) -> _Layout:
        places: list[_Place] = []
        for number, child in enumerate(children):
            own = _dataclasses[kind].place(names[number]) if kind in _dataclasses else _Place.PLAIN
            places += [own if place is _Place.PLAIN else place for place in child.places]
        return _Layout(max((child.depth + 1 for child in children), default=0), places)

    depth, places, _ = spec.walk([_Layout(0, [_Place.PLAIN])] * spec.num_leaves, joined)
    return _Layout(depth, places, [n for n, place in enumerate(places) if place is not _Place.PLAIN])


def _paths(spec: Any) -> list[Path]:
    if spec.type is None:
        return [()]
    children = zip(Tree(spec).keys, spec.children(), strict=True)
    return [(key, *path) for key, child in children for path in _paths(child)]
