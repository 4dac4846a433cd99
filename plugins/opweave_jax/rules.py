"""The primitives that carry derivative rules, and the question of who applies those.

The rules of JAX's own functions, such as `softplus` or `linalg.solve`, are applied one equation at a time,
and opweave differentiates all that lies between them. Other rules may close over traced values, or ask which
tangents are symbolic zeros. Only JAX can serve those, so it differentiates the whole of a function with one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave_jax.avals import spec_of
from opweave_jax.derivatives import derived_by_jax, with_jax_derivatives
from opweave_jax.fallback import is_foreign, lowered
from opweave_jax.interpreter import all_equations, run
from opweave_jax.primitives.known import known_number
from opweave_jax.sources import is_from_jax
from opweave_jax.table import CONVERTERS, primitive
from opweave_jax.tracing import Flat, of_equation

# The types inside a shard_map mean nothing without its mesh. A callback has no gradient, and only JAX knows
# exactly whether it needs one.
_NEED_JAX = {"custom_vjp_call", "custom_vmap_call", "linear_call", "pure_callback", "remat_opt", "shard_map"}


def imported(flat: Flat, jaxpr: Any, xs: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    """Return the results of a function, given its jaxpr, with derivatives that honour all its rules."""
    if any(map(_needs_jax, all_equations(jaxpr.jaxpr))):
        return derived_by_jax(flat, jaxpr, xs)
    return run(jaxpr, xs)


def _needs_jax(equation: Any) -> bool:
    name, params = equation.primitive.name, equation.params
    if name == "custom_jvp_call":
        return params["symbolic_zeros"] or not is_from_jax(params["call_jaxpr"].jaxpr)
    return name in _NEED_JAX or (name not in CONVERTERS and is_foreign(equation.primitive))


def _with_its_rule(
    equation: Any, xs: Sequence[ow.Tensor], ys: Sequence[ow.Tensor], name: str
) -> list[ow.Tensor]:
    flat = of_equation(equation)
    results = [variable.aval for variable in equation.outvars]
    return with_jax_derivatives(Flat(name, flat.function, flat.avals), results, xs, ys)


@primitive("custom_jvp_call")
def _custom_jvp(equation: Any, *xs: ow.Tensor) -> Any:
    body = equation.params["call_jaxpr"]
    if _needs_jax(equation):
        return run(body, xs)
    name = body.jaxpr.debug_info.func_name
    if (found := _by_our_op(name, body, xs)) is not None:
        return found
    return _with_its_rule(equation, xs, run(body, xs), name)


def _by_our_op(name: str, body: Any, xs: Sequence[ow.Tensor]) -> ow.Tensor | None:
    """Return the commonest activations from ops with the same rules, which a file keeps."""
    if name not in ("relu", "logaddexp") or not ow.dtypes.is_float(xs[0].dtype):
        return None
    if any(inner.primitive.name == "custom_jvp_call" for inner in all_equations(body.jaxpr)):
        return None  # a user has put another rule around JAX's function, under that function's name
    if name == "relu":
        return ow.nn.relu(*xs)
    is_softplus = known_number(xs[1]) == 0 and xs[0].spec == spec_of(body.out_avals[0])
    return ow.nn.softplus(xs[0]) if is_softplus else None


@primitive("custom_vjp_call")
def _custom_vjp(equation: Any, *xs: ow.Tensor) -> Any:
    return run(equation.params["call_jaxpr"], xs)


@primitive("custom_lin")
def _custom_lin(_equation: Any, *_xs: ow.Tensor) -> Any:
    raise ow.GradientError("forward mode cannot pass a jax.custom_vjp function, as in JAX: use reverse mode")


@primitive("custom_linear_solve")
def _linear_solve(equation: Any, *xs: ow.Tensor) -> Any:
    return _with_its_rule(equation, xs, lowered(equation, xs), "linear_solve")


@primitive("stop_gradient")
def _stop_gradient(_equation: Any, x: ow.Tensor) -> Any:
    return ow.stop_gradient(x)
