"""Has JAX trace a flat function of its arrays to a jaxpr that has only what its results need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from jax._src import core
from jax._src.interpreters import partial_eval
from jax._src.state.discharge import discharge_state
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr

from opweave_jax.errors import UnsupportedError
from opweave_jax.sources import current_line

DEBUG_INFO = "__fun_debug_info__"  # the attribute by which JAX's errors name a function and its arguments


@dataclass(frozen=True)
class Flat:
    """A function from JAX's arrays to a list of them, with the types of its arguments."""

    name: str
    function: Callable[..., Sequence[Any]]
    avals: Sequence[Any]
    x64: bool = field(default_factory=lambda: jax.config.jax_enable_x64)  # a rule may be traced much later

    def traced(self) -> ClosedJaxpr:
        def fresh(*arrays: Any) -> list[Any]:  # JAX would keep the trace of a function that it has seen
            return list(self.function(*arrays))

        fresh.__name__ = fresh.__qualname__ = self.name
        vars(fresh)[DEBUG_INFO] = getattr(self.function, DEBUG_INFO, None)
        with jax.enable_x64(self.x64), source_info_util.reset_name_stack():
            closed = jax.make_jaxpr(fresh)(*map(_struct, self.avals))
            for const in closed.consts:
                _require_a_value(const)
            return _simplified(closed)


def _struct(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _require_a_value(const: Any) -> None:
    if isinstance(const, jax.core.Tracer):
        raise UnsupportedError(
            f"the function reads a value that JAX is tracing: pass it as an argument, at {current_line()}"
        )
    if isinstance(const, jax.Ref):
        raise UnsupportedError(f"a jax.Ref from outside the function is not supported, at {current_line()}")


def _simplified(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Do what JAX does before it lowers: expand its high-level types and references, and drop dead code."""
    if closed.jaxpr.is_high:
        closed = partial_eval.lower_jaxpr2(closed)
    if any(isinstance(effect, core.InternalMutableArrayEffect) for effect in closed.effects):
        closed = discharge_state(closed)
    jaxpr, used, _ = partial_eval.dce_jaxpr_consts(closed.jaxpr, [True] * len(closed.out_avals), True)
    return ClosedJaxpr(jaxpr, [const for const, flag in zip(closed.consts, used, strict=True) if flag])


def of_equation(equation: Any, function: Callable[..., Any] | None = None) -> Flat:
    """Return one equation as a function, or `function(*operands, **params)` in the place of its primitive."""
    primitive = equation.primitive

    def call(*operands: Any) -> Sequence[Any]:
        with equation.ctx.manager:
            if function is None:
                found = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            else:
                found = function(*operands, **equation.params)
        return found if isinstance(found, list | tuple) else [found]

    return Flat(primitive.name, call, [atom.aval for atom in equation.invars])
