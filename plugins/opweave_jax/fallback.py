"""Primitives that the table lacks: by the JAX code of their lowering or implementation, or on the host."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from jax._src import dispatch
from jax._src.interpreters import mlir
from jax.extend.core import Primitive

import opweave as ow
from opweave_jax.callbacks import on_the_host
from opweave_jax.derivatives import with_jax_derivatives
from opweave_jax.errors import UnsupportedError
from opweave_jax.interpreter import all_equations, run
from opweave_jax.table import OTHERS, primitive
from opweave_jax.tracing import of_equation


@primitive(OTHERS)
def _(equation: Any, *xs: ow.Tensor) -> Any:
    ys = lowered(equation, xs)
    if is_foreign(equation.primitive):  # JAX differentiates the whole function around it
        return ys
    return with_jax_derivatives(of_equation(equation), [v.aval for v in equation.outvars], xs, ys)


def lowered(equation: Any, xs: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    """Return an equation's results, without regard to its primitive's derivative rules."""
    failure = None
    implementation = _implementation(equation.primitive)
    for function in filter(None, [*_lowerings(equation.primitive), implementation]):
        try:
            jaxpr = of_equation(equation, function).traced()
        except Exception as error:  # such as an implementation that hands its arrays to NumPy
            failure = error
            continue
        if not any(_is_same(equation, inner) for inner in all_equations(jaxpr.jaxpr)):
            return run(jaxpr, xs)
    if implementation is not None and is_foreign(equation.primitive):
        return on_the_host(equation, xs, functools.partial(implementation, **equation.params))
    raise UnsupportedError(
        "this primitive is not supported: it has no converter, and no lowering in terms of other primitives"
    ) from failure


@functools.lru_cache(maxsize=1024)
def is_foreign(primitive: Primitive) -> bool:
    """Say whether a primitive is declared outside JAX."""
    functions = [*_lowerings(primitive), _implementation(primitive), *map(_unwrapped, _rules(primitive))]
    modules = [getattr(_unwrapped(f), "__module__", None) or "" for f in functions if f is not None]
    return not modules or any(module.partition(".")[0] != "jax" for module in modules)


def _rules(primitive: Primitive) -> list[Any]:
    """Return the lowering rules that serve the CPU, its own first."""
    entries = (table.get(primitive) for table in (mlir._platform_specific_lowerings["cpu"], mlir._lowerings))
    return [entry.rule for entry in entries if entry is not None]


def _lowerings(primitive: Primitive) -> list[Callable[..., Any]]:
    """Return the JAX functions that `mlir.lower_fun` has made into a primitive's rules."""
    rules = [rule for rule in _rules(primitive) if getattr(rule, "__qualname__", "").startswith("lower_fun.")]
    return [inspect.getclosurevars(rule).nonlocals["fun"] for rule in rules]


def _implementation(primitive: Primitive) -> Callable[..., Any] | None:
    """Return what runs a primitive outside `jax.jit`, unless that only has XLA compile it."""
    function = vars(primitive).get("impl")
    return None if _unwrapped(function) is dispatch.apply_primitive else function


def _unwrapped(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _is_same(equation: Any, inner: Any) -> bool:
    """Say whether an implementation has only bound its own primitive again."""
    if inner.primitive is not equation.primitive or inner.params.keys() != equation.params.keys():
        return False
    alike = all(inner.params[name] is value for name, value in equation.params.items())
    return alike and [x.aval.shape for x in inner.invars] == [x.aval.shape for x in equation.invars]
