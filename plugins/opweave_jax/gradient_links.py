"""Links the gradients that JAX itself has made, as under `jax.grad`, to the tensors that they differentiate.

A jaxpr does not record that. But a transposed equation has the site of its forward one, and the backward pass
meets the forward equations in reverse, which tells apart the rounds of a Python loop.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from jax.extend.core import Var
from jax.interpreters import ad

import opweave as ow
from opweave_jax.sources import site_of, transforms_of

Tensors = Sequence[ow.Tensor]


@dataclass(frozen=True)
class _Step:
    """An equation that JAX has differentiated."""

    number: int
    place: Hashable  # its site and those of the equations around it, and the order of its derivative
    primitive: Any
    operands: Tensors
    results: Tensors

    @functools.cached_property
    def tensor(self) -> ow.Tensor:
        return ow.importing.principal(self.results, self.operands)

    @property
    def has_residuals(self) -> bool:
        return self.primitive not in ad.primitive_transposes or self.primitive.name == "div"


@dataclass
class _History:
    steps: list[_Step] = field(default_factory=list)
    by_place: dict[Hashable, list[_Step]] = field(default_factory=lambda: defaultdict(list))
    owners: dict[ow.Tensor, _Step] = field(default_factory=dict)  # of what only one step's gradient may read
    reached: int = 0  # the number of the step that the backward pass has come to

    def add(self, place: Hashable, primitive: Any, operands: Tensors, results: Tensors) -> None:
        self.steps.append(step := _Step(len(self.steps), place, primitive, operands, results))
        self.by_place[place].append(step)
        self.reached = step.number
        if step.has_residuals:
            self.owners[results[0]] = step

    def forward_of(self, place: Hashable, primitive: Any, operands: Tensors) -> _Step | None:
        if not (steps := self.by_place.get(place)):
            return None
        for owner in filter(None, map(self.owners.get, operands)):
            if owner.place == place and owner.primitive is not primitive:
                self.reached = owner.number
                return owner
        last = (bisect.bisect_right(steps, self.reached, key=lambda step: step.number) or len(steps)) - 1
        first, self.reached = last, steps[last].number
        while first and steps[first - 1].number == steps[first].number - 1:  # one call made them all
            first -= 1
        return next((s for s in steps[first : last + 1][::-1] if s.primitive is primitive), steps[last])


@dataclass(frozen=True)
class _Enclosing:
    """The equation whose jaxpr is being run."""

    history: _History
    sites: Hashable = ()
    order: int = 0
    differentiated: bool = False
    residuals: Sequence[bool] = ()  # for each result of a call, whether only gradients read it


_enclosing: ContextVar[_Enclosing | None] = ContextVar("enclosing equation", default=None)


class Places:
    """Gives the tensors of one jaxpr's equations their scopes, lines and forward tensors."""

    def __init__(self, jaxpr: Any) -> None:
        self._outer = _enclosing.get() or _Enclosing(_History())
        outputs = zip(jaxpr.outvars, [*self._outer.residuals, *[False] * len(jaxpr.outvars)], strict=False)
        self._read_forward = {atom for atom, residual in outputs if not residual and isinstance(atom, Var)}
        for equation in jaxpr.eqns:
            if "transpose" not in transforms_of(equation):
                self._read_forward.update(atom for atom in equation.invars if isinstance(atom, Var))

    @contextlib.contextmanager
    def of(self, equation: Any, operands: Tensors) -> Iterator[list[ow.Tensor]]:
        """The block builds the equation's tensors, and adds its results to the list that it gets."""
        results: list[ow.Tensor] = []
        outer, site, transforms = self._outer, site_of(equation), transforms_of(equation)
        history, sites, order = (
            outer.history,
            (outer.sites, site),
            outer.order + transforms.count("transpose"),
        )
        differentiated = outer.differentiated or "jvp" in transforms
        residuals = [variable not in self._read_forward for variable in equation.outvars]
        owner = None
        if order:
            owner = history.forward_of((sites, order - 1), equation.primitive, operands)
        elif differentiated and all(residuals):
            owner = _owner_of_residual(history, (sites, order), equation)
        is_call = equation.primitive.name == "jit"
        token = _enclosing.set(_Enclosing(history, sites, order, differentiated, residuals * is_call))
        try:
            with site.active(), _in_gradient(owner, order > outer.order):
                yield results
        finally:
            _enclosing.reset(token)
        if owner is not None and not order:
            history.owners.update(dict.fromkeys(results, owner))
        elif differentiated and results and results[0] not in set(operands):
            history.add((sites, order), equation.primitive, operands, results)


def _owner_of_residual(history: _History, place: Hashable, equation: Any) -> _Step | None:
    """JAX computes a factor of a derivative, such as `0.5 / sqrt(x)`, right after the value, at its site."""
    last = history.steps[-1] if history.steps else None
    if last is None or last.place != place or not last.has_residuals:
        return None
    return None if "jaxpr" in equation.params or last.primitive is equation.primitive else last


def _in_gradient(owner: _Step | None, is_transposed: bool) -> contextlib.AbstractContextManager[None]:
    if owner is not None:
        return ow.gradient_of(owner.tensor)
    return ow.gradient_of(None, or_unknown=True) if is_transposed else contextlib.nullcontext()
