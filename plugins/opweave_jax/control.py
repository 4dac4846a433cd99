"""Calls, loops and branches."""

from __future__ import annotations

import functools
from typing import Any

import opweave as ow
from opweave_jax.interpreter import run
from opweave_jax.table import primitive


@primitive("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2")
def _call(equation: Any, *operands: ow.Tensor) -> Any:
    return run(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)


@primitive("scan")
def _scan(equation: Any, *operands: ow.Tensor) -> Any:
    p = equation.params
    first, carries = p["num_consts"], p["num_carry"]

    def step(carry: Any, xs: Any) -> Any:
        found = run(p["jaxpr"], [*operands[:first], *carry, *xs])
        return found[:carries], found[carries:]

    init, xs = list(operands[first : first + carries]), list(operands[first + carries :])
    last, ys = ow.scan(step, init, xs, length=p["length"], reverse=p["reverse"])
    return [*last, *ys]


@primitive("while")
def _while(equation: Any, *operands: ow.Tensor) -> Any:
    p = equation.params
    a, b = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"]
    return ow.while_loop(
        lambda carry: run(p["cond_jaxpr"], [*operands[:a], *carry])[0],
        lambda carry: run(p["body_jaxpr"], [*operands[a:b], *carry]),
        list(operands[b:]),
    )


@primitive("cond")
def _cond(equation: Any, index: ow.Tensor, *operands: ow.Tensor) -> Any:
    return ow.switch(index, [functools.partial(run, b, operands) for b in equation.params["branches"]])
