"""Comparisons, and the choice among cases."""

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_jax.ops.bits import total_order
from opweave_jax.primitives.arithmetic import declare_equivalents
from opweave_jax.primitives.known import known_number
from opweave_jax.table import primitive

_IN_TOTAL_ORDER = {"eq_to": ow.equal, "le_to": ow.less_equal, "lt_to": ow.less}

declare_equivalents({"ge": ow.greater_equal, "gt": ow.greater, "le": ow.less_equal, "lt": ow.less})


@primitive("eq")
def _(equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return x == y if x.ndim == equation.invars[0].aval.ndim else ow.all(x == y, -1)  # the words of a key


@primitive("ne")
def _(equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return x != y if x.ndim == equation.invars[0].aval.ndim else ow.any(x != y, -1)


@primitive(*_IN_TOTAL_ORDER)
def _(equation: Any, x: Tensor, y: Tensor) -> Tensor:
    if ow.dtypes.is_float(x.dtype):
        x, y = total_order(x), total_order(y)
    return _IN_TOTAL_ORDER[equation.primitive.name](x, y)


@primitive("select_n")
def _(equation: Any, which: Tensor, *cases: Tensor) -> Tensor:
    if (number := known_number(which)) is not None or len(cases) == 1:
        return cases[min(max(number or 0, 0), len(cases) - 1)]
    if which.ndim and cases[0].ndim > equation.outvars[0].aval.ndim:
        which = ow.expand_dims(which, -1)
    if which.dtype == bool:
        # JAX's gradient does not follow a choice through contractions either, which would take work.
        return ow.where(ow.routing(which), cases[1], cases[0])
    return _bisected(which, cases, 0)


def _bisected(which: Tensor, cases: Sequence[Tensor], first: int) -> Tensor:
    if len(cases) == 1:
        return cases[0]
    half = len(cases) // 2
    lower, upper = _bisected(which, cases[:half], first), _bisected(which, cases[half:], first + half)
    return ow.where(ow.routing(which < first + half), lower, upper)
