"""`ow.jit`: trace once for each set of shapes, then call native code."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from opweave.compiler.precision import checked_precision
from opweave.execution.function import compile, expect_sizes
from opweave.graph.arrays import as_array
from opweave.graph.detached import Detached, leave_behind
from opweave.graph.dynamic import SizeEscaped, SizeNeeded, hint
from opweave.graph.indices import INT64
from opweave.graph.keys import hash_key
from opweave.graph.source_info import current
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable, read_out
from opweave.graph.weak import WIDE, RangeCheck, Weak, WeakArray, WideArray, is_number, range_checks
from opweave.kinds.op import DECLARED
from opweave.kinds.snapshot import Snapshot
from opweave.registry import HOST_DEVICE
from opweave.transforms.argument_names import argument_names
from opweave.transforms.ranges import Ranges
from opweave.transforms.records import Records, Setting, may_hold_settings, unchanged, with_identity
from opweave.transforms.shapes import Guard, Shapes, ShapeTrace, may_hide_sizes
from opweave.transforms.snapshots import Watcher
from opweave.transforms.tracing import (
    Results,
    as_number,
    builds_graph,
    changed,
    is_array,
    is_tracing,
    stand_in,
    that_can_run,
    tracing,
)
from opweave.trees import Static, Tree, flatten_all

_MAX_TRACES, _PLAIN_DEPTH = 256, 3
_NUMBERS = {kind: WIDE[kind] for kind in (int, float, complex)}
_STRINGS = frozenset({str})
_OWN_JIT = "_own_jit"  # an attribute of a function
_array_classes: set[type] = set()
_OBJECT = "an object"  # in a key, where its snapshot tells the rest


class _Compiled(NamedTuple):
    run: Callable[..., Any]
    ranges: Ranges | None  # of its integers, if any could wrap around
    pure: bool  # its results come from its arguments alone
    contents: bytes  # a digest of the arrays inside objects, which are compiled in
    read_out: dict[Variable, int]  # whose values are compiled in too, with their counts of changes


class _Options(NamedTuple):
    """What is passed on to `compile`."""

    device: str = HOST_DEVICE
    precision: str | None = None


class Jitted:
    def __init__(
        self, function: Callable[..., Any], numbers: Iterable[int], names: Iterable[str], options: _Options
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {function!r}")
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self._numbers, self._names = set(numbers), set(names)
        if self._numbers or self._names:
            parameters = inspect.signature(function).parameters.values()
            named = [p.name for p in itertools.takewhile(lambda p: p.kind != p.VAR_POSITIONAL, parameters)]
            if min(self._numbers, default=0) < (-len(named) if len(named) == len(parameters) else 0):
                raise ValueError(f"jit: static_argnums={min(self._numbers)} names no parameter")
            self._names |= {named[n] for n in self._numbers if n < len(named)}
            self._numbers |= {named.index(name) for name in self._names if name in named}
        self._watcher, self._other_keys = Watcher(function), False
        self._owners = self._watcher.owners
        self._traces: OrderedDict[Any, _Compiled] = OrderedDict()
        self._shares_traces = options.device == HOST_DEVICE  # among shapes
        self._shapes: dict[Any, Shapes] = {}  # by all else about the arguments, the last used last
        self._records = Records()
        self._input_names: list[str] = []  # for the leaves, if the function's parameters do not tell
        self._inlines = False  # even on constant tensors it has to become a part of their graph
        self._snapshot = Snapshot()  # ops read the same globals in every trace
        self._last_objects: Any = None  # their state in the last trace

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name where it has taken its function's, and else without its traces."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return _jitted, (self._function, self._numbers, self._names, self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            arrays: list[Any] = []
            plain = not (kwargs or self._numbers or self._owners) and current().overrides is None
            if (key := _plain_key(args, arrays) if plain else None) is not None:
                trace = self._traces.get(key)
                if trace is not None and trace.ranges is None and not (trace.read_out or is_tracing()):
                    return trace.run(*arrays)
            return self._on_any(args, kwargs, key)
        except SizeEscaped:  # nothing has run yet
            if not self._shares_traces:
                raise
            self._shares_traces, self._traces = False, OrderedDict()
            return self(*args, **kwargs)

    def _on_any(self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Any) -> Any:
        marked = [Static(a) if n in self._numbers else a for n, a in enumerate(args)]
        given = marked, {k: Static(v) if k in self._names else v for k, v in kwargs.items()}
        stays_whole = self._records.stays_whole if self._records.are_sorted else None
        leaves, tree = flatten_all(given, stays_whole)
        if not builds_graph(leaves):
            return self._call(*self._prepared(given, leaves, tree, key))
        if self._inlines or is_tracing() or not all(map(_is_constant, leaves)):
            return self._function(*args, **kwargs)
        prepared = None
        with suppress(Exception):  # as a part of a graph it may read what it likes, and else it fails again
            prepared = self._prepared(given, leaves, tree)
        if prepared is not None and prepared[0].pure:
            found = self._call(*prepared)
            leave_behind(leaf for leaf in leaves if isinstance(leaf, Tensor))
            return changed(lambda y: Detached(y) if type(y) is np.ndarray else y, found)
        found = self._function(*args, **kwargs)
        self._inlines = True
        return found

    def _prepared(
        self, given: Any, leaves: list[Any], tree: Tree, key: Any = None
    ) -> tuple[_Compiled, list[Any], Tree]:
        """Return the trace for these arguments, and the arguments as it takes them."""
        if not tree.in_dataclasses():
            return self._traced(leaves := _with_arrays(leaves), tree, key), leaves, tree
        if not self._records.are_sorted and may_hold_settings(leaves, tree):
            self._records.are_sorted = True
            leaves, tree = flatten_all(given, self._records.stays_whole)
        try:
            found = self._traced_with_state(leaves, tree)
        except Exception:
            if not (kinds := set(map(type, with_identity(given))) - self._records.whole):
                raise
            leaves, tree = flatten_all(given, lambda x: type(x) in kinds or self._records.stays_whole(x))
            found = self._traced_with_state(leaves, tree)
            self._records.whole |= kinds
            self._records.are_sorted = True
        return *found, tree

    def _traced_with_state(self, leaves: list[Any], tree: Tree) -> tuple[_Compiled, list[Any]]:
        """Return a trace, and the leaves as it takes them."""
        leaves = _with_arrays(leaves)
        if not may_hold_settings(leaves, tree):
            return self._traced(leaves, tree), leaves
        numbers = self._records.numbers(leaves, tree)
        if feeding := numbers.changed(leaves):
            with suppress(Exception):  # Python needs one of the numbers, or else the next trace fails too
                return self._traced(marked := numbers.marked(leaves, feeding=True), tree), marked
        trace = self._traced(marked := numbers.marked(leaves, feeding=False), tree)
        numbers.refused |= feeding
        return trace, marked

    def _run(self, leaves: list[Any], tree: Tree, key: Any = None) -> Any:
        return self._call(self._traced(leaves, tree, key), leaves, tree)

    def _traced(self, leaves: list[Any], tree: Tree, key: Any = None) -> _Compiled:
        objects = list(self._owners)
        if key is None:
            key = (tree, _overrides(), *[_signature(leaf, objects) for leaf in leaves])
        trace = self._kept(key, self._with_keys(objects, tree))
        if trace is None and self._shares_traces:
            trace = self._for_many_shapes(leaves, tree, key, objects)
        return trace or self._new_trace(leaves, tree, key, objects)

    def _for_many_shapes(
        self, leaves: list[Any], tree: Tree, key: Any, objects: list[Any]
    ) -> _Compiled | None:
        """Return a trace with dynamic sizes, if arguments like these have come in other shapes before."""
        form = (tree, _overrides(), *[_signature(leaf, [], len) for leaf in leaves])
        shapes = self._shapes[form] = self._shapes.pop(form) if form in self._shapes else Shapes()
        if len(self._shapes) > _MAX_TRACES:
            del self._shapes[next(iter(self._shapes))]
        sizes = tuple([n for leaf in leaves if isinstance(leaf, np.ndarray) for n in leaf.shape])
        for number in shapes.passed_by(sizes):
            if (trace := self._kept((form, number), self._with_keys(objects, tree))) is not None:
                if not objects and not self._other_keys:
                    self._keep(key, trace)  # for the quick way
                return trace
        if (dynamic := shapes.new_trace(sizes)) is None:
            return None
        try:
            return self._new_trace(leaves, tree, form, objects, (shapes, dynamic))
        except (Exception, SizeNeeded):  # if the fault is the function's own, a plain trace raises it again
            shapes.refused = True
            return None

    def _keep(self, key: Any, trace: _Compiled) -> None:
        self._traces[key] = trace
        if len(self._traces) > _MAX_TRACES:
            self._traces.popitem(last=False)

    def _call(self, trace: _Compiled, leaves: list[Any], tree: Tree) -> Any:
        feeds = [np.asarray(leaf, _NUMBERS.get(type(leaf))) for leaf in leaves if _is_fed(leaf)]
        if trace.ranges is not None and (fault := trace.ranges.fault(feeds)) is not None:
            # Fed, an integer would wrap around. In Python's own arithmetic it does not.
            fed = [number for number, leaf in enumerate(leaves) if _is_fed(leaf)]
            blamed = fed[fault.position : fault.position + 1] or fed
            if not (static := {number for number in blamed if type(leaves[number]) is int}):
                raise OverflowError(
                    f"jit: the Python integer {fault.value:.0f} is out of range for {fault.dtype}"
                )
            return self._run([Static(leaf) if n in static else leaf for n, leaf in enumerate(leaves)], tree)
        return trace.run(*feeds)

    def _kept(self, key: Any, objects: list[Any]) -> _Compiled | None:
        contents = None
        if objects and self._traces:
            snapshot = self._watcher.snapshot(objects)
            key, contents = (key, snapshot.state), snapshot.contents
        if (trace := self._traces.get(key)) is None or contents not in (None, trace.contents):
            return None
        self._traces.move_to_end(key)
        return None if any(variable.changed_since(n) for variable, n in trace.read_out.items()) else trace

    def _with_keys(self, objects: list[Any], tree: Tree) -> list[Any]:
        """Trees compare keys and registered classes' data with `==`, which is enough only for strings."""
        return [*objects, tree.dict_keys()] if self._other_keys else objects

    def _new_trace(
        self,
        leaves: list[Any],
        tree: Tree,
        key: Any,
        objects: list[Any],
        dynamic: tuple[Shapes, ShapeTrace] | None = None,
    ) -> _Compiled:
        self._other_keys |= not all(map(_is_plain, tree.dict_keys()))
        objects, read = self._with_keys(objects, tree), dict[Variable, int]()
        if objects and self._watcher.snapshot(objects) != self._last_objects:
            self._snapshot = Snapshot()  # an op may read what has changed in them
        with self._watcher.watching(objects) as watch:
            run, ranges, pure, guard = self._trace(leaves, tree, read, dynamic and dynamic[1])
        if dynamic is not None and guard is not None:
            key = key, dynamic[0].add(dynamic[1], guard)
        self._last_objects = snapshot = watch.snapshot
        if snapshot is None:  # it changed what it read, so the next call may differ
            return _Compiled(run, ranges, pure, b"", read)
        trace = _Compiled(run, ranges, pure, snapshot.contents, read)
        self._keep(key if snapshot.state is None else (key, snapshot.state), trace)
        return trace

    def _trace(
        self, leaves: list[Any], tree: Tree, read: dict[Variable, int], sizes: ShapeTrace | None
    ) -> tuple[Callable[..., Any], Ranges | None, bool, Guard | None]:
        shape_for: Any = sizes.shape_for if sizes else np.shape
        declared, names = set(DECLARED), self._input_names or argument_names(self._function, tree)
        given: dict[Tensor, np.ndarray] = {}
        checks: list[RangeCheck] = []
        token, read_token = range_checks.set(checks), read_out.set(read)
        try:
            with tracing() as effects:
                args, kwargs = tree.fill(
                    stand_in(leaf, names[number], given, shape_for) if _is_fed(leaf) else _unwrapped(leaf)
                    for number, leaf in enumerate(leaves)
                )
                whole = {id(_unwrapped(leaf)) for leaf in leaves}
                copies = with_identity((args, kwargs)) if tree.in_dataclasses() else []
                with unchanged([copy for copy in copies if id(copy) not in whole]):
                    results = Results(self._function(*args, **kwargs), that_can_run(effects, given))
        except TypeError as error:
            if any(type(leaf) in _NUMBERS for leaf in leaves):
                error.add_note("Under ow.jit a Python number is a tensor, unless static_argnums lists it.")
            raise
        finally:
            range_checks.reset(token)
            read_out.reset(read_token)
            guard = sizes.close(list(given)) if sizes else None
        if sizes and may_hide_sizes(flatten_all(results.tensors)[0], set(DECLARED) - declared):
            raise TypeError("an op may read a size that a plan cannot give it")
        name = getattr(self._function, "__name__", None)
        with self._snapshot.active():
            function = compile(list(given), results.tensors, name=name, **self._options._asdict())
        if sizes and not sizes.trace.given:
            expect_sizes(function, sizes.earlier)
        graph = set(walk([*function.outputs, *function.updates.values()])) if checks else ()
        needed = [check for check in checks if check.result in graph]
        run = function if results.are_plain else lambda *feeds: results.restored(function(*feeds))
        pure = (
            len(function.inputs) == len(given) and not function.variables and function.device == HOST_DEVICE
        )
        return run, Ranges(list(given), needed) if needed else None, pure, guard


class _OwnJit(NamedTuple):
    function: Callable[..., Any]  # and not a wrapper that has copied its attributes
    make: Callable[[set[int], set[str]], Callable[[Any, Any], Any]]


class _Delegating(Jitted):
    """Of a function that takes its arguments apart, and keeps its traces, by another framework's rules."""

    def __init__(
        self, function: Any, numbers: Iterable[int], names: Iterable[str], options: _Options
    ) -> None:
        super().__init__(function, numbers, names, options)
        self._own = getattr(function, _OWN_JIT).make(self._numbers, self._names)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        found = self._own(args, kwargs)
        return super().__call__(*args, **kwargs) if found is NotImplemented else found


def with_own_jit(function: Any, make: Callable[[set[int], set[str]], Callable[[Any, Any], Any]]) -> Any:
    """Have `ow.jit(function)` hand its calls on the CPU to `make(static positions, static names)`.

    That takes a call's `args` and `kwargs`, and gives its results. For tensors, and while a transform is
    tracing, it gives `NotImplemented`.
    """
    setattr(function, _OWN_JIT, _OwnJit(function, make))
    return function


def compiled_for(
    function: Callable[..., Any], arrays: Iterable[np.ndarray], names: Iterable[str]
) -> Callable[..., Any]:
    """Return what `ow.jit(function)` runs for arrays like these, with no look-up before, and named inputs."""
    jitted = Jitted(function, (), (), _Options())
    jitted._input_names = list(names)
    return jitted._traced(*flatten_all((list(arrays), {}))).run


def _jitted(function: Any, numbers: Iterable[int], names: Iterable[str], options: _Options) -> Jitted:
    own = getattr(function, _OWN_JIT, None)
    delegates = isinstance(own, _OwnJit) and own.function is function and options == _Options()
    return (_Delegating if delegates else Jitted)(function, numbers, names, options)


def _plain_key(items: Any, arrays: list[Any], depth: int = 0) -> Any:
    """Return a quick key for NumPy's arrays and floats in plain containers, and collect the feeds."""
    key: list[Any] = []
    for item in items:
        if (kind := type(item)) is np.ndarray:
            arrays.append(item)
            key += item.shape, item.dtype
        elif (
            (kind is list or kind is tuple)
            and depth < _PLAIN_DEPTH
            and (inner := _plain_key(item, arrays, depth + 1))
        ):
            key += inner, kind
        elif kind is float:
            arrays.append(np.array(item))
            key.append(kind)
        elif (
            kind is dict
            and depth < _PLAIN_DEPTH
            and _STRINGS.issuperset(map(type, item))
            and (inner := _plain_key(item.values(), arrays, depth + 1))
        ):
            key += inner, kind, tuple(item)
        elif kind in _array_classes:
            arrays.append(array := np.asarray(item))
            key += array.shape, array.dtype
        else:
            return None
    return tuple(key)


def register_array_class(kind: type) -> None:
    """Let `ow.jit` take the quick way for a class whose instances `np.asarray` reads in place."""
    _array_classes.add(kind)


def _is_constant(leaf: Any) -> bool:
    if not isinstance(leaf, Tensor):
        return True
    return (leaf.wide if isinstance(leaf, Weak) else leaf).fixed_value() is not None


def _as_argument(leaf: Any) -> Any:
    """Return NumPy's array for another library's, and for a tensor that comes from constants alone."""
    if not isinstance(leaf, Tensor) or isinstance(leaf, Variable):
        return as_array(leaf) if is_array(leaf) else hint(leaf)
    array: Any = (leaf.wide if isinstance(leaf, Weak) else leaf).fixed_value()
    return array if not isinstance(leaf, Weak) else as_number(array) if leaf.pure else array.view(WideArray)


def _with_arrays(leaves: list[Any]) -> list[Any]:
    return [x if type(x) in (np.ndarray, WeakArray) else _as_argument(x) for x in leaves]


def _is_plain(key: Any) -> bool:
    return type(key) is str or key is None


def _is_fed(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) or type(leaf) in (float, complex) or _is_int64(leaf)


def _is_int64(leaf: Any) -> bool:
    return type(leaf) is int and INT64[0] <= leaf <= INT64[1]


def _unwrapped(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, Static) else leaf


def _overrides() -> Any:
    """The gradient rules that `ow.override_gradient` has put in place around this call."""
    overrides = current().overrides
    return overrides and frozenset((op, variant.gradient_rule) for op, variant in overrides.items())


def _signature(leaf: Any, objects: list[Any], of_shape: Callable[[Any], Any] = tuple) -> Any:
    if isinstance(leaf, np.ndarray):
        return (
            of_shape(leaf.shape),
            leaf.dtype,
            type(leaf) is WideArray,
            type(leaf) is WeakArray and is_number(leaf),
        )
    if _is_fed(leaf):
        return type(leaf)
    return hash_key(_unwrapped(leaf), functools.partial(_object_key, objects, type(leaf) is Setting))


def _object_key(objects: list[Any], is_setting: bool, value: Any) -> Any:
    """An object could change between calls, so it is added to `objects`, whose snapshot tells the rest."""
    try:
        hash(None if is_setting or is_dataclass(value) else value)
    except TypeError as error:
        raise TypeError(
            f"jit: an argument that is static, or is no array, number or container, has an {error}"
        ) from None
    objects.append(value)
    return Static(value) if is_setting else _OBJECT  # a setting may be handed back, with all that is in it


def jit(
    function: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: int | Iterable[int] = (),
    donate_argnames: str | Iterable[str] = (),
    device: str = "cpu",
    precision: str | None = None,
) -> Any:
    """Compile a function of arrays, or of trees of them, for each set of shapes.

    Python numbers are fed, and are weak: what is computed from them alone comes back as Python numbers.
    Bools, strings, variables, other hashable objects and the `static_*` arguments are passed as they are,
    with one trace for each value. An object is traced again when an attribute that was read has changed.
    Globals and closures of the function are read when it is traced, variables aside.
    The `donate_*` arguments are JAX's. They change nothing: an argument is never overwritten.
    `device` and `precision` are those of `compile`.
    """
    numbers = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    wrap = functools.partial(
        _jitted, numbers=numbers, names=names, options=_Options(device, checked_precision(precision))
    )
    return wrap if function is None else wrap(function)
