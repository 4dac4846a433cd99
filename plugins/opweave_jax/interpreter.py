"""Runs a jaxpr on tensors, one equation at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Literal

import opweave as ow
from opweave_jax.avals import constant, spec_of
from opweave_jax.errors import UnsupportedError
from opweave_jax.table import CONVERTERS


def run(jaxpr: Any, operands: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    """Return the results of a jaxpr, which may be closed."""
    values: dict[Any, ow.Tensor] = {}
    if isinstance(jaxpr, ClosedJaxpr):
        jaxpr, consts = jaxpr.jaxpr, jaxpr.consts
        values = {v: constant(c, v.aval) for v, c in zip(jaxpr.constvars, consts, strict=True)}
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> ow.Tensor:
        return constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        if (convert := CONVERTERS.get(equation.primitive.name)) is None:
            raise UnsupportedError(f"the primitive {equation.primitive.name} is not supported")
        found = convert(equation, *map(read, equation.invars))
        found = found if isinstance(found, list | tuple) else [found]
        for variable, result in zip(equation.outvars, found, strict=True):
            spec = spec_of(variable.aval)
            values[variable] = y = ow.as_tensor(result, spec.dtype)
            if y.shape != spec.shape:
                raise ow.ShapeError(f"{equation.primitive.name} gives {y.shape}, where JAX has {spec.shape}")
    return list(map(read, jaxpr.outvars))
