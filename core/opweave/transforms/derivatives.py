"""Derivatives of functions. Given tensors, or inside `ow.jit`, they give tensors; given arrays, arrays."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from opweave.autodiff.cotangents import fit
from opweave.autodiff.forward import tangents_for
from opweave.autodiff.reverse import (
    checked_for_captures,
    forms_of,
    gradients,
    overrides_active,
    partial_gradients,
)
from opweave.dtypes import is_float, is_inexact
from opweave.errors import GradientError
from opweave.execution.calls import pending_values
from opweave.execution.function import Function, recording_calls
from opweave.execution.known import FIXED, Known
from opweave.graph.arrays import cast_within_kind
from opweave.graph.effects import handed_on
from opweave.graph.leaves import as_tensor
from opweave.graph.source_info import users_line
from opweave.graph.tensor import Tensor, walk_since
from opweave.graph.values import differentiating
from opweave.graph.variable import Variable
from opweave.graph.weak import Weak, is_number, strong, weakened
from opweave.registry import core_ops
from opweave.transforms.tracing import (
    Results,
    as_result,
    builds_graph,
    changed,
    is_array,
    is_traced,
    lacks_a_feed,
    stand_in,
    that_can_run,
    tracing,
)
from opweave.trees import flatten, tree_map

ArgNums = int | Sequence[int]
# The stand-ins of the derivatives being traced, each with the user's tensor that it stands for, if any.
_origins: ContextVar[dict[Tensor, Tensor | None]] = ContextVar("origins", default={})  # noqa: B039 (never changed)


class _Direct(NamedTuple):
    """An argument that the function reads directly, and not only through its stand-in."""

    origin: Tensor
    alone: bool  # the stand-in is not used at all


class Trace:
    """One call of a function, with fresh tensors for the arguments that are differentiated.

    The function may also read an argument directly, as a layer reads its variables. Those uses count too,
    but not the paths through other arguments or through an outer derivative's stand-ins.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Any,
        argnums: ArgNums,
        also: Any = (),
    ) -> None:
        self.name = name
        self.symbolic = builds_graph(flatten((list(args), kwargs, also))[0])
        numbers = np.ravel(argnums).tolist()
        if not all(number in range(-len(args), len(args)) for number in numbers):
            raise TypeError(
                f"{name}: argnums={argnums!r}, but the call has {len(args)} positional argument(s)"
            )
        numbers = [number % len(args) for number in numbers]
        traced = self._call(function, args, kwargs, numbers)
        if not self.symbolic and any(lacks_a_feed(tensor, self.given) for tensor in self._graph()):
            self.symbolic = True
            if self.given:  # arrays must be constants in a graph that the user feeds
                traced = self._call(function, args, kwargs, numbers)
        self.sources = tuple(traced[n] for n in numbers) if np.ndim(argnums) else traced[numbers[0]]
        self._direct = self._read_directly()
        if self._called:
            self._warn_of_lost_gradients()

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any, numbers: list[int]) -> list[Any]:
        self.given: dict[Tensor, np.ndarray] = {}
        self._own: dict[Tensor, Tensor | None] = {}
        wanted = {
            n: tree_map(functools.partial(self._source, args[n]), args[n]) for n in dict.fromkeys(numbers)
        }
        traced = [wanted[n] if n in wanted else changed(self._fixed, arg) for n, arg in enumerate(args)]
        kwargs = {name: changed(self._held, arg) for name, arg in kwargs.items()}
        self._stand_ins = _origins.get() | self._own
        token = _origins.set(self._stand_ins)
        sources = [form for x in flatten(list(wanted.values()))[0] for form in forms_of(x)]
        try:
            with tracing() as self._effects, differentiating(sources), recording_calls() as self._called:
                self.result = function(*traced, **kwargs)
        finally:
            _origins.reset(token)
            for tensor in self.given:
                tensor.known = None
        return traced

    def _source(self, argument: Any, leaf: Any) -> Tensor:
        tensor = self._tensor(leaf)
        if not is_inexact(tensor.dtype):
            leaves, tree = flatten(argument)
            path = next((path for x, path in zip(leaves, tree.paths(), strict=True) if x is leaf), ())
            part = f", in its part {'.'.join(map(str, path))}" if path else ""
            raise TypeError(
                f"{self.name}: cannot differentiate for an argument of dtype {tensor.dtype}{part}"
            )
        if isinstance(leaf, Variable) and leaf in pending_values():
            raise GradientError(
                f"{self.name}: a call in this trace has updated {leaf.name}: take the derivative first"
            )
        origin = None
        if isinstance(leaf, Variable) or (isinstance(leaf, Tensor) and not is_traced(leaf)):
            origin = leaf
        # An identity of its own keeps this use of a tensor apart from others, such as an outer gradient's.
        source = core_ops.identity(tensor if is_number(tensor) else strong(tensor))
        self._own[strong(source)] = _origins.get().get(strong(tensor), origin)
        return source

    def _fixed(self, leaf: Any) -> Any:
        return self._tensor(leaf) if is_array(leaf) else self._held(leaf)

    def _held(self, leaf: Any) -> Any:
        """Another argument. It stays fixed, even if it is one of the sources or is computed from one."""
        origins = {origin for origin in self._own.values() if origin is not None}
        if not origins or not isinstance(leaf, Tensor) or isinstance(leaf, Weak):
            return leaf
        if not is_inexact(leaf.dtype) or not (leaf.inputs or leaf in origins):
            return leaf
        held = core_ops.identity(leaf)
        self._own[held] = None
        return held

    def _tensor(self, leaf: Any) -> Tensor:
        if self.symbolic or isinstance(leaf, Tensor):
            return as_result(leaf)
        tensor = stand_in(leaf, f"argument {len(self.given)}", self.given)
        # This trace serves one call, so Python may branch on the argument.
        fed = strong(tensor)
        fed.known = Known([cast_within_kind(self.given[fed], fed.dtype)], FIXED)
        return tensor

    def _graph(self, first: int = 0) -> list[Tensor]:
        return walk_since(first, (leaf for leaf in flatten(self.result)[0] if isinstance(leaf, Tensor)))

    def _read_directly(self) -> dict[Tensor, _Direct]:
        """By stand-in, the tensors whose direct uses count.

        A variable's always do. Another tensor's do if the function ignores the stand-in: otherwise, as in
        `grad(lambda y: x * y)(x)`, the derivative is a partial one.
        """
        origins = {x: origin for x, origin in self._own.items() if origin is not None}
        if not origins:
            return {}
        graph = self._graph(min(strong(origin).serial for origin in origins.values()))
        used = set(graph)
        read = {x for node in graph if node not in self._stand_ins for x in (*node.sources(), *node.inputs)}
        read.update(strong(leaf) for leaf in flatten(self.result)[0] if isinstance(leaf, Tensor))
        return {
            x: _Direct(origin, alone=x not in used)
            for x, origin in origins.items()
            if strong(origin) in read and (isinstance(origin, Variable) or x not in used)
        }

    def _warn_of_lost_gradients(self) -> None:
        """A compiled function that is called on arrays gives arrays, which may be a variable's only use."""
        unused = {x: v for x, v in self._own.items() if isinstance(v, Variable) and x not in self._direct}
        if not (lost := {unused[x] for x in unused.keys() - set(self._graph())}):
            return
        for function in dict.fromkeys(self._called):
            if read := [variable for variable in function.variables if variable in lost]:
                message = (
                    f"{self.name}: {function.name} was called on arrays, so the derivative for "
                    f"{read[0].name} is zero: pass it a tensor, or call its method inline"
                )
                warnings.warn_explicit(message, UserWarning, *users_line())

    def gradients(self, targets: Any, upstream: Any = None) -> list[Tensor]:
        """For each leaf of the sources."""
        xs = flatten(self.sources)[0]
        if not self._direct:
            return gradients(targets, xs, upstream)
        keys = [strong(x) for x in xs]
        direct = [self._direct[key].origin for key in keys if key in self._direct]
        found, rest = partial_gradients(targets, (xs, direct), upstream, held=self._stand_ins)
        others = iter(rest)
        for n, key in enumerate(keys):
            if key in self._direct:
                found[n] = next(others) if self._direct[key].alone else found[n] + next(others)
        return found

    def tangents(self, ys: Sequence[Tensor], directions: Sequence[Tensor | None]) -> list[Tensor]:
        """For each of `ys`, along one direction or None for each leaf of the sources."""
        given: dict[Tensor, Tensor] = {}
        for x, direction in zip(flatten(self.sources)[0], directions, strict=True):
            direct = self._direct.get(strong(x))
            if direction is None:
                continue
            for tensor in (x, direct.origin) if direct else (x,):
                given.update({form: as_tensor(fit(direction, form), form.dtype) for form in forms_of(tensor)})
        with overrides_active():
            held = self._stand_ins if self._direct else ()
            found = tangents_for([forms_of(y)[0] for y in ys], given, held)
        filled = [
            core_ops.zeros_like(strong(y)) if dy is None else dy for y, dy in zip(ys, found, strict=True)
        ]
        filled = checked_for_captures(filled, [forms_of(y)[0] for y in ys], given)
        return [weakened(dy) if is_number(y) else dy for y, dy in zip(ys, filled, strict=True)]

    def split(self, has_aux: bool) -> tuple[Any, Any]:
        if has_aux and not (isinstance(self.result, tuple | list) and len(self.result) == 2):
            raise TypeError(f"{self.name}: with has_aux=True the function must return a pair")
        value, aux = self.result if has_aux else (self.result, None)
        return tree_map(as_result, value), aux

    def finish(self, outputs: Any, *, draws: bool = True) -> Any:
        """Return arrays for `outputs`, unless the call builds a graph. Without `draws`, streams stay put."""
        effects, self._effects = self._effects, []  # they belong to the call, and not to a later pullback
        if self.symbolic:
            return handed_on(outputs, effects)
        results = Results(outputs, that_can_run(effects, self.given))
        function = Function(list(self.given), results.tensors, {}, "cpu", self.name, draws=draws)
        return results.restored(function(*self.given.values()))

    def as_constants(self, outputs: Any) -> Any:
        """Return `outputs`, for a graph that is built after the call, and so has no feeds for its arrays."""
        for tensor, array in self.given.items():
            tensor.attrs = {"default": cast_within_kind(array, tensor.dtype).copy(), "fixed": True}
        return outputs


def _value_and_grad(trace: Trace, has_aux: bool) -> tuple[Any, Any, Any]:
    value, aux = trace.split(has_aux)
    if not isinstance(value, Tensor) or value.shape not in ((), None) or not is_float(value.dtype):
        raise TypeError(
            f"{trace.name}: the function must return one real number, not {value!r}; see ow.jacobian"
        )
    return value, aux, flatten(trace.sources)[1].fill(trace.gradients(value))


def value_and_grad(
    function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        trace = Trace("value_and_grad", function, args, kwargs, argnums)
        value, aux, gradient = _value_and_grad(trace, has_aux)
        return trace.finish(((value, aux) if has_aux else value, gradient))

    return call


def grad(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a scalar function for the arguments `argnums`, nested as they are."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        trace = Trace("grad", function, args, kwargs, argnums)
        _, aux, gradient = _value_and_grad(trace, has_aux)
        return trace.finish((gradient, aux) if has_aux else gradient)

    return call


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`(function(*primals), its derivative along tangents)`, and then the aux value if there is one."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents must be tuples, with one entry for each argument")
    trace = Trace("jvp", function, primals, {}, range(len(primals)), also=tangents)
    xs, structure = flatten(trace.sources)
    if (directions := structure.leaves_of(tangents)) is None:
        raise TypeError("jvp: the tangents must be nested like the primals")
    value, aux = trace.split(has_aux)
    ys, tree = flatten(value)
    forward = tree.fill(trace.tangents(ys, _shaped_like("jvp", "tangent", "primal", directions, xs)))
    return trace.finish((value, forward, aux) if has_aux else (value, forward))


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`(function(*primals), pullback)`, and then the aux value if there is one.

    `pullback(upstream)`, for gradients nested like the result, gives a tuple with one for each argument.
    """
    trace = Trace("vjp", function, primals, {}, range(len(primals)))
    value, aux = trace.split(has_aux)
    ys, tree = flatten(value)
    trace.given = {x: array.copy() for x, array in trace.given.items()}  # the caller may write to its own

    def pullback(upstream: Any) -> Any:
        if (seeds := tree.leaves_of(upstream)) is None:
            raise TypeError("vjp: the upstream gradients must be nested like the result")
        symbolic = builds_graph(seeds)
        found = trace.gradients(ys, _shaped_like("vjp", "upstream gradient", "result", seeds, ys))
        nested = flatten(trace.sources)[1].fill(found)
        return trace.as_constants(nested) if symbolic else trace.finish(nested, draws=False)

    value, aux = trace.finish((value, aux), draws=False)
    return (value, pullback, aux) if has_aux else (value, pullback)


def _shaped_like(
    name: str, what: str, whose: str, values: Sequence[Any], like: Sequence[Tensor]
) -> list[Tensor]:
    tensors = [
        core_ops.zeros_like(x) if v is None else as_tensor(v, x.dtype)
        for v, x in zip(values, like, strict=True)
    ]
    for x, tensor in zip(like, tensors, strict=True):
        known = all(isinstance(size, int) for size in (*(x.shape or ()), *(tensor.shape or ())))
        if known and None not in (x.shape, tensor.shape) and x.shape != tensor.shape:
            raise ValueError(f"{name}: a {what} has shape {tensor.shape}, but its {whose} has {x.shape}")
    return list(map(strong, tensors))
