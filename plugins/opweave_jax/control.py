"""Calls, loops and branches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave_jax.assertions import assertion_in
from opweave_jax.errors import UnsupportedError
from opweave_jax.interpreter import run
from opweave_jax.sources import is_from_jax
from opweave_jax.table import primitive

Tensors = Sequence[ow.Tensor]


@primitive("jit")
def _jit(equation: Any, *operands: ow.Tensor) -> Any:
    jaxpr, name = equation.params["jaxpr"], equation.params["name"]
    with contextlib.nullcontext() if is_from_jax(jaxpr.jaxpr) or not name else ow.scope(name):
        return run(jaxpr, operands)


@primitive("call", "closed_call", "core_call", "composite", "custom_partitioning")
def _call(equation: Any, *operands: ow.Tensor) -> Any:
    params = equation.params
    return run(next(params[name] for name in ("call_jaxpr", "jaxpr", "call") if name in params), operands)


@primitive("remat2")
def _checkpoint(equation: Any, *operands: ow.Tensor) -> Any:
    """A policy only chooses what to keep, so it is left to opweave."""
    call = functools.partial(run, equation.params["jaxpr"], operands)
    return ow.checkpoint(call)() if equation.params["prevent_cse"] else call()


@primitive("scan")
def _scan(equation: Any, *operands: ow.Tensor) -> Any:
    params = equation.params
    first, carries = params["num_consts"], params["num_carry"]

    def step(carry: Tensors, xs: Tensors) -> Any:
        found = run(params["jaxpr"], [*operands[:first], *carry, *xs])
        return found[:carries], found[carries:]

    init, xs = list(operands[first : first + carries]), list(operands[first + carries :])
    last, ys = ow.scan(step, init, xs, length=params["length"], reverse=params["reverse"])
    return [*last, *ys]


@primitive("while")
def _while(equation: Any, *operands: ow.Tensor) -> Any:
    params = equation.params
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def condition(carry: Tensors) -> ow.Tensor:
        return run(params["cond_jaxpr"], [*operands[:middle], *carry])[0]

    def body(carry: Tensors) -> Tensors:
        return run(params["body_jaxpr"], [*operands[middle:end], *carry])

    init = list(operands[end:])
    if not params["cond_jaxpr"].out_avals[0].shape:
        return ow.while_loop(condition, body, init)

    # After `jax.vmap` the condition has the leading axes of the carries. Examples that have stopped stand by.
    def step(state: Tensors) -> Tensors:
        active, *carry = state
        masks = (active.reshape(active.shape + (1,) * (x.ndim - active.ndim)) for x in carry)
        following = list(map(ow.where, masks, body(carry), carry))
        return [condition(following), *following]

    return ow.while_loop(lambda state: ow.any(state[0]), step, [condition(init), *init])[1:]


@primitive("cond")
def _cond(equation: Any, index: ow.Tensor, *operands: ow.Tensor) -> Any:
    branches = equation.params["branches"]
    if (platforms := equation.params.get("branches_platforms")) is not None:
        return run(branches[_for_the_cpu(platforms)], operands)
    if len(branches) == 2 and (assertion := assertion_in(branches[1])) is not None:
        return assertion.applied(index > 0, operands, run(branches[0], operands))
    return ow.switch(index, [functools.partial(run, branch, operands) for branch in branches])


@primitive("platform_index")
def _platform_index(equation: Any) -> Any:
    return _for_the_cpu(equation.params["platforms"])


def _for_the_cpu(platforms: Sequence[Sequence[str] | None]) -> int:
    for number, names in enumerate(platforms):
        if names is None or "cpu" in names:
            return number
    raise UnsupportedError("there is no branch for the CPU, and no default")
