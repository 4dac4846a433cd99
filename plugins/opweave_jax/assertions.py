"""Equinox's `error_if`, as a check in compiled code.

It is a branch around a callback that raises. As a host op, that callback would keep any loop around it from
running as one native function, and the program from being saved.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend.core import Literal

import opweave as ow


class Assertion(NamedTuple):
    messages: Sequence[str]
    choice: int | None  # the operand that holds the number of the message, if there are several

    def applied(
        self, fails: ow.Tensor, operands: Sequence[ow.Tensor], ys: Sequence[ow.Tensor]
    ) -> list[ow.Tensor]:
        """Return `ys`, whose computation raises where `fails` holds."""
        holds = ow.constant(True)
        for number, message in enumerate(self.messages):
            chosen = fails if self.choice is None else fails & (operands[self.choice] == number)
            holds = ow.required(holds, ~chosen, message.strip() or "error_if", runtime=True)
        return [ow.where(ow.routing(holds), y, ow.zeros((), y.dtype)) for y in ys]


def assertion_in(branch: Any) -> Assertion | None:
    """Return what a branch raises, if that is the first thing that it does."""
    first = next(iter(branch.jaxpr.eqns), None)
    if first is None or first.primitive.name != "pure_callback":
        return None
    function = getattr(first.params["callback"], "callback_func", None)
    if not inspect.isfunction(function) or not function.__module__.startswith("equinox."):
        return None
    messages = inspect.getclosurevars(function).nonlocals.get("msgs")
    if function.__name__ != "raises" or messages is None or len(first.invars) != 1:
        return None
    if isinstance(index := first.invars[0], Literal):
        return Assertion([messages[int(index.val)]], None)
    if len(messages) == 1:
        return Assertion(messages, None)
    return Assertion(messages, branch.jaxpr.invars.index(index)) if index in branch.jaxpr.invars else None
