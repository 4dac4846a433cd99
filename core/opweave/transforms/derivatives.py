"""Derivatives of functions. Given tensors, or inside `ow.jit`, they give tensors; given arrays, arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.autodiff.reverse import gradients
from opweave.errors import UnknownSizeError
from opweave.execution.function import Function, evaluate
from opweave.graph.leaves import as_tensor, input
from opweave.graph.sizes import Size
from opweave.graph.tensor import Tensor
from opweave.graph.trees import flatten
from opweave.registry import core_ops
from opweave.transforms.tracing import builds_graph, is_array, stand_in, tracing

ArgNums = int | Sequence[int]
_MAX_UNROLLED = 4096  # rows of a Jacobian within a graph, each of which is a backward pass of its own


class _Trace:
    """One call of a function, with fresh tensors for the arguments that are differentiated."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Any,
        argnums: ArgNums,
        also: Any = (),
    ) -> None:
        self.name, self.given = name, dict[Tensor, np.ndarray]()
        self.symbolic = builds_graph(flatten((list(args), kwargs, also))[0])
        numbers = np.ravel(argnums).tolist()
        if not all(number in range(-len(args), len(args)) for number in numbers):
            raise TypeError(
                f"{name}: argnums={argnums!r}, but the call has {len(args)} positional argument(s)"
            )
        numbers = [number % len(args) for number in numbers]
        traced = [self._traced(arg, wanted=number in numbers) for number, arg in enumerate(args)]
        self.sources = tuple(traced[n] for n in numbers) if np.ndim(argnums) else traced[numbers[0]]
        with tracing():
            self.result = function(*traced, **kwargs)

    def _traced(self, arg: Any, *, wanted: bool) -> Any:
        leaves, tree = flatten(arg)
        if not wanted:
            return tree.fill(self._tensor(leaf) if is_array(leaf) else leaf for leaf in leaves)
        # An identity of its own keeps this use of a tensor apart from others, such as an outer gradient's.
        tensors = [core_ops.identity(self._tensor(leaf)) for leaf in leaves]
        for tensor in tensors:
            if tensor.dtype.kind not in "fc":
                raise TypeError(f"{self.name}: cannot differentiate for an argument of dtype {tensor.dtype}")
        return tree.fill(tensors)

    def _tensor(self, leaf: Any) -> Tensor:
        if self.symbolic or isinstance(leaf, Tensor):
            return as_tensor(leaf)
        return stand_in(leaf, f"argument {len(self.given)}", self.given)

    def split(self, has_aux: bool) -> tuple[Any, Any]:
        if has_aux and not (isinstance(self.result, tuple | list) and len(self.result) == 2):
            raise TypeError(f"{self.name}: with has_aux=True the function must return a pair")
        value, aux = self.result if has_aux else (self.result, None)
        leaves, tree = flatten(value)
        return tree.fill(map(as_tensor, leaves)), aux

    def finish(self, outputs: Any) -> Any:
        return outputs if self.symbolic else evaluate(outputs, self.given)


def _value_and_grad(trace: _Trace, has_aux: bool) -> tuple[Any, Any, Any]:
    value, aux = trace.split(has_aux)
    if not isinstance(value, Tensor) or value.shape not in ((), None) or value.dtype.kind != "f":
        raise TypeError(
            f"{trace.name}: the function must return one real number, not {value!r}; see ow.jacobian"
        )
    return value, aux, gradients(value, trace.sources)


def value_and_grad(
    function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("value_and_grad", function, args, kwargs, argnums)
        value, aux, gradient = _value_and_grad(trace, has_aux)
        return trace.finish(((value, aux) if has_aux else value, gradient))

    return call


def grad(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a scalar function for the arguments `argnums`, nested as they are."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("grad", function, args, kwargs, argnums)
        _, aux, gradient = _value_and_grad(trace, has_aux)
        return trace.finish((gradient, aux) if has_aux else gradient)

    return call


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`(function(*primals), its derivative along tangents)`, and then the aux value if there is one."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents must be tuples, with one entry for each argument")
    trace = _Trace("jvp", function, primals, {}, range(len(primals)), also=tangents)
    xs, structure = flatten(trace.sources)
    if (directions := structure.leaves_of(tangents)) is None:
        raise TypeError("jvp: the tangents must be nested like the primals")
    directions = [as_tensor(direction, x.dtype) for direction, x in zip(directions, xs, strict=True)]
    for x, direction in zip(xs, directions, strict=True):
        known = all(isinstance(size, int) for size in (*(x.shape or ()), *(direction.shape or ())))
        if known and None not in (x.shape, direction.shape) and x.shape != direction.shape:
            raise ValueError(f"jvp: a tangent has shape {direction.shape}, but its primal has {x.shape}")
    value, aux = trace.split(has_aux)
    ys, tree = flatten(value)
    # A backward pass is linear in its upstream gradient, so a second pass gives the forward derivative.
    upstream = [core_ops.zeros_like(y) for y in ys]
    forward = tree.fill(gradients(gradients(ys, xs, upstream), upstream, directions))
    return trace.finish((value, forward, aux) if has_aux else (value, forward))


def jacobian(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """For each result and argument, all partial derivatives: the result's axes, then the argument's."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace("jacobian", function, args, kwargs, argnums)
        value, aux = trace.split(has_aux)
        (ys, outer), (xs, inner) = flatten(value), flatten(trace.sources)
        if any(y.shape is None or any(isinstance(size, Size) for size in y.shape) for y in ys):
            raise UnknownSizeError("jacobian: the sizes of the function's results must be known")
        if any(y.dtype.kind == "c" for y in ys) and any(x.dtype.kind != "c" for x in xs):
            raise TypeError(
                "jacobian: a complex result needs complex arguments; take its real and imag apart"
            )
        found = outer.fill(
            inner.fill(_in_graph(y, xs) if trace.symbolic else _by_calls(y, xs, trace)) for y in ys
        )
        return (found, trace.finish(aux)) if has_aux else found

    return call


def _unit(y: Tensor, row: int) -> np.ndarray:
    return np.eye(1, y.size, row, y.dtype).reshape(y.shape)


def _in_graph(y: Tensor, xs: list[Tensor]) -> list[Tensor]:
    if y.size > _MAX_UNROLLED:
        raise ValueError(f"jacobian: within a graph a result may have {_MAX_UNROLLED} elements, not {y.size}")
    rows = [gradients(y, xs, _unit(y, row)) for row in range(y.size)]
    stacks = [core_ops.stack(list(column)) for column in zip(*rows, strict=True)] or [
        as_tensor([], x.dtype) for x in xs
    ]
    return [core_ops.reshape(stacked, (*y.shape, *x.shape)) for stacked, x in zip(stacks, xs, strict=True)]


def _by_calls(y: Tensor, xs: list[Tensor], trace: _Trace) -> list[np.ndarray]:
    upstream = input("upstream", y.shape, y.dtype)
    # All rows see the same random draws.
    row_of = Function(
        [upstream, *trace.given], gradients(y, xs, upstream), {}, "cpu", "jacobian", draws=False
    )
    blocks = [np.empty((y.size, *x.shape), x.dtype) for x in xs]
    for row in range(y.size):
        for block, values in zip(blocks, row_of(_unit(y, row), *trace.given.values()), strict=True):
            block[row] = values
    return [block.reshape(y.shape + x.shape) for block, x in zip(blocks, xs, strict=True)]


def hessian(function: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """All second partial derivatives."""
    return jacobian(jacobian(function, argnums, has_aux), argnums, has_aux)
