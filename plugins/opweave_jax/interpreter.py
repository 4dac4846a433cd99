"""Runs a jaxpr on tensors, one equation at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

import opweave as ow
from opweave_jax.avals import constant, spec_of
from opweave_jax.errors import UnsupportedError
from opweave_jax.gradient_links import Places
from opweave_jax.sources import current_line
from opweave_jax.table import CONVERTERS, OTHERS


def run(jaxpr: Any, operands: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    """Return the results of a jaxpr, which may be closed."""
    values: dict[Any, ow.Tensor] = {}
    consts: dict[Any, Any] = {}
    if isinstance(jaxpr, ClosedJaxpr):
        jaxpr, consts = jaxpr.jaxpr, dict(zip(jaxpr.jaxpr.constvars, jaxpr.consts, strict=True))
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> ow.Tensor:
        if isinstance(atom, Literal):
            return constant(atom.val, atom.aval)
        if atom not in values:
            values[atom] = constant(consts[atom], atom.aval)
        return values[atom]

    places = Places(jaxpr)
    for equation in jaxpr.eqns:
        computed = [values[x] for x in equation.invars if not isinstance(x, Literal) and x in values]
        with places.of(equation, computed) as found:
            try:
                found += _converted(equation, list(map(read, equation.invars)))
            except UnsupportedError as error:
                if ", at " in str(error):  # an inner equation has named itself
                    raise
                raise UnsupportedError(f"{equation.primitive.name}: {error}, at {current_line()}") from error
        values.update(zip(equation.outvars, found, strict=True))
    return list(map(read, jaxpr.outvars))


def _converted(equation: Any, operands: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    name = equation.primitive.name
    if next(inner_jaxprs(equation), None) is None:  # else an inner equation can tell a better line
        for variable in equation.outvars:
            spec_of(variable.aval)  # refuses a dtype before a converter meets it
    found = (CONVERTERS.get(name) or CONVERTERS[OTHERS])(equation, *operands)
    found = found if isinstance(found, list | tuple) else [found]
    specs = [spec_of(variable.aval) for variable in equation.outvars]
    if len(found) != len(specs):
        raise ow.PluginError(f"the converter of {name} must give {len(specs)} result(s), not {len(found)}")
    ys = [ow.as_tensor(y, spec.dtype) for y, spec in zip(found, specs, strict=True)]
    for y, spec in zip(ys, specs, strict=True):
        if y.shape != spec.shape:
            raise ow.PluginError(
                f"the converter of {name} gives the shape {y.shape}, where JAX has {spec.shape}, "
                f"at {current_line()}"
            )
    return ys


def inner_jaxprs(equation: Any) -> Iterator[Jaxpr]:
    """Yield the jaxprs among an equation's parameters."""
    for value in equation.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item.jaxpr if isinstance(item, ClosedJaxpr) else item


def all_equations(jaxpr: Jaxpr) -> Iterator[Any]:
    """Yield the equations of a jaxpr at any depth, those of a shared jaxpr once."""
    stack, seen = [jaxpr], {jaxpr}
    while stack:
        for equation in stack.pop().eqns:
            yield equation
            new = [inner for inner in inner_jaxprs(equation) if inner not in seen]
            seen.update(new)
            stack += new
