"""Links the gradients that JAX itself has made, as under `jax.grad`, to the tensors that they differentiate.

A jaxpr does not record that. But a transposed equation has the site of its forward one, and the backward pass
meets the forward equations in reverse, which tells apart the rounds of a Python loop.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax.extend.core import Var
from jax.interpreters import ad

import opweave as ow
from opweave_jax.sources import site_of, transforms_of

Tensors = Sequence[ow.Tensor]
_MOST_PRIMITIVES = 12  # that one function of `jax.numpy` is taken to use
_WEIGHTS = {"while": 2, "scan": 2, "dot_general": 1, "conv_general_dilated": 1}


class _Place(NamedTuple):
    scopes: tuple[str, ...] = ()  # with those of the equations around it
    calls: tuple[Any, ...] = ()  # its own, or else those of the nearest equation around it that has some

    def holds(self, other: _Place) -> bool:
        return bool(self.calls) and other.calls[-len(self.calls) :] == self.calls


@dataclass(frozen=True)
class _Step:
    """An equation that JAX has differentiated."""

    number: int
    place: _Place
    primitive: Any
    operands: Tensors
    results: Tensors

    @functools.cached_property
    def tensor(self) -> ow.Tensor:
        return ow.importing.principal(self.results, self.operands)

    @property
    def has_residuals(self) -> bool:
        return self.primitive not in ad.primitive_transposes or self.primitive.name == "div"


def _weight(step: _Step) -> tuple[int, bool]:
    return _WEIGHTS.get(step.primitive.name, 0), any(ow.dtypes.is_inexact(y.dtype) for y in step.results)


class _History:
    """The steps of one order of derivative."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.owners: dict[ow.Tensor, _Step] = {}  # of the tensors that tell whose gradient reads them
        self._by_place: dict[_Place, list[_Step]] = defaultdict(list)
        self._primitives: dict[tuple[Any, ...], set[Any]] = defaultdict(set)  # by calls
        self._heaviest: dict[Any, _Step | None] = {}
        self._reached = 0  # the number of the step that the backward pass has come to

    def add(self, place: _Place, primitive: Any, operands: Tensors, results: Tensors) -> None:
        self.steps.append(step := _Step(len(self.steps), place, primitive, operands, results))
        self._by_place[place].append(step)
        self._primitives[place.calls].add(primitive)
        self._reached = step.number
        if step.has_residuals:
            self.owners[results[0]] = step

    def forward_of(self, place: _Place, primitive: Any, operands: Tensors) -> _Step | None:
        if place not in self._by_place or self.is_opaque(place):
            return None
        for owner in filter(None, map(self.owners.get, operands)):
            if owner.place == place and owner.primitive is not primitive:
                self._reached = owner.number
                return owner
        call = self._latest_call(self._by_place[place])
        self._reached = call[-1].number
        return next((step for step in reversed(call) if step.primitive is primitive), call[-1])

    def is_opaque(self, place: _Place) -> bool:
        """Say whether a whole program has this one site, as when a library evaluates a jaxpr of its own."""
        return len(self._primitives.get(place.calls, ())) > _MOST_PRIMITIVES

    def heaviest_below(self, place: _Place) -> _Step | None:
        """A `custom_vjp` rule has the site of the function's call, below which lie all the forward steps."""
        if (key := (place.calls, self._reached)) not in self._heaviest:
            below = [step for step in self.steps if place.holds(step.place)]
            ahead = [step for step in below if step.number <= self._reached] or below
            self._heaviest[key] = max(reversed(ahead), key=_weight, default=None)
        return self._heaviest[key]

    def _latest_call(self, steps: Sequence[_Step]) -> Sequence[_Step]:
        """Return the last steps in a row that the backward pass has not left behind."""
        stop = bisect.bisect_right(steps, self._reached, key=lambda step: step.number) or len(steps)
        first = stop - 1
        while first and steps[first - 1].number == steps[first].number - 1:
            first -= 1
        return steps[first:stop]

    def owner_of_residual(self, place: _Place, equation: Any) -> _Step | None:
        """JAX computes a factor such as `0.5 / sqrt(x)` just after the value, and at the same site."""
        if not self.steps or (last := self.steps[-1]).place != place or not last.has_residuals:
            return None
        return None if "jaxpr" in equation.params or last.primitive is equation.primitive else last


@dataclass(frozen=True)
class _Enclosing:
    """The equation whose jaxpr is being run."""

    histories: dict[int, _History] = field(default_factory=lambda: defaultdict(_History))  # by order
    place: _Place = field(default_factory=_Place)
    order: int = 0
    differentiated: bool = False
    residuals: Sequence[bool] = ()  # for each result of a call, whether only gradients read it


_enclosing: ContextVar[_Enclosing | None] = ContextVar("enclosing equation", default=None)


class Places:
    """Gives the tensors of one jaxpr's equations their scopes, lines and forward tensors."""

    def __init__(self, jaxpr: Any) -> None:
        self._outer = _enclosing.get() or _Enclosing()
        outputs = zip(jaxpr.outvars, [*self._outer.residuals, *[False] * len(jaxpr.outvars)], strict=False)
        self._read_forward = {atom for atom, residual in outputs if not residual and isinstance(atom, Var)}
        for equation in jaxpr.eqns:
            if "transpose" not in transforms_of(equation):
                self._read_forward.update(atom for atom in equation.invars if isinstance(atom, Var))

    @contextlib.contextmanager
    def of(self, equation: Any, operands: Tensors) -> Iterator[list[ow.Tensor]]:
        """The block builds the equation's tensors, and adds its results to the list that it gets."""
        outer, site, transforms = self._outer, site_of(equation), transforms_of(equation)
        place = _Place((*outer.place.scopes, *site.scopes), site.calls or outer.place.calls)
        order = outer.order + transforms.count("transpose")
        differentiated = outer.differentiated or "jvp" in transforms
        residuals = [variable not in self._read_forward for variable in equation.outvars]
        own, owner = outer.histories[order], None
        if order:
            earlier = outer.histories[order - 1]
            owner = earlier.forward_of(place, equation.primitive, operands)
            if owner is None and (order > outer.order or earlier.is_opaque(place)):
                owner = earlier.heaviest_below(place)
        elif differentiated and all(residuals) and not own.is_opaque(place):
            owner = own.owner_of_residual(place, equation)
        residuals *= equation.primitive.name == "jit"
        token = _enclosing.set(_Enclosing(outer.histories, place, order, differentiated, residuals))
        results: list[ow.Tensor] = []
        try:
            with site.active(), _in_gradient(owner, order > outer.order):
                yield results
        finally:
            _enclosing.reset(token)
        if owner is not None and not order:
            own.owners.update(dict.fromkeys(results, owner))
        elif differentiated and results and results[0] not in set(operands):
            own.add(place, equation.primitive, operands, results)


def _in_gradient(owner: _Step | None, is_transposed: bool) -> contextlib.AbstractContextManager[None]:
    if owner is not None:
        return ow.gradient_of(owner.tensor)
    return ow.gradient_of(None, or_unknown=True) if is_transposed else contextlib.nullcontext()
