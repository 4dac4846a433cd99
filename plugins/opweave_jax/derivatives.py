"""Derivatives that JAX works out, for what has rules of its own. Each is traced when it is first asked for.

The values of a derivative come from its jaxpr, and its own derivatives again from JAX. So any order follows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
from jax.interpreters import ad

import opweave as ow
from opweave_jax.callbacks import replaying
from opweave_jax.errors import UnsupportedError
from opweave_jax.interpreter import run
from opweave_jax.primitives.known import known_number
from opweave_jax.sources import current_line
from opweave_jax.tracing import Flat

Sparse = Sequence[ow.Tensor | None]


class _Forward(NamedTuple):
    """The first half of a `jax.vjp`, whose residuals a call has saved."""

    sources: list[int]  # the arguments that it differentiates for
    pullback: Any  # the tree structure that makes the residuals into a function
    residuals: Sequence[Any]  # their types


class _Inner(NamedTuple):
    """A gradient that has passed a call, inside further derivatives."""

    level: frozenset[int]
    sources: list[int]


@dataclass
class Derivatives:
    """The `ow.importing.Rules` of one call."""

    flat: Flat
    results: Sequence[Any]  # their types
    is_derivative: bool
    forward: _Forward | None = None
    level: frozenset[int] = field(default_factory=ow.importing.derivative_level)
    inner: _Inner | None = None

    @property
    def name(self) -> str:
        return self.flat.name

    def gradients(
        self, xs: Sequence[ow.Tensor], saved: Sequence[ow.Tensor], upstream: Sparse, wanted: Sequence[bool]
    ) -> Sparse:
        sources, given = [n for n, flag in enumerate(wanted) if flag], self._inexact(upstream)
        if not given:
            return [None] * len(xs)

        flat, level = self._as_seen_now(), ow.importing.derivative_level()
        if self.inner is None and level < self.level and not self.is_derivative:
            self.inner = _Inner(level, sources)

        def pulled_back(*arrays: Any) -> Any:
            _, pullback = _vjp(flat, sources, arrays[: len(xs)])
            return pullback(self._cotangents(given, arrays[len(xs) :]))

        gradient = self._derived("gradient", pulled_back, [self.results[n] for n in given])
        operands = [*xs, *given.values()]
        found = self._from_residuals(sources, saved, given) if flat is self.flat else None
        found = found or _replayed(gradient, operands)
        rules = Derivatives(gradient, [_strong(self.flat.avals[n]) for n in sources], self.is_derivative)
        return rules._spread(operands, found, sources, len(xs))

    def tangents(self, xs: Sequence[ow.Tensor], tangents: Sparse) -> Sparse:
        given = {n: tangent for n, tangent in enumerate(tangents) if tangent is not None}
        moving = [n for n, aval in enumerate(self.results) if _is_inexact(aval)]
        flat = self._as_seen_now()

        def pushed_forward(*arrays: Any) -> Any:
            call = _for_some(flat, list(given), arrays[: len(xs)])
            return jax.jvp(call, [arrays[n] for n in given], list(arrays[len(xs) :]), has_aux=True)[1]

        tangent = self._derived("tangent", pushed_forward, [self.flat.avals[n] for n in given])
        operands = [*xs, *given.values()]
        rules = Derivatives(tangent, [_strong(self.results[n]) for n in moving], self.is_derivative)
        return rules._spread(operands, _replayed(tangent, operands), moving, len(self.results))

    def _as_seen_now(self) -> Flat:
        """Around a gradient, JAX differentiates that gradient's forward pass, whose rules are used up."""
        if (inner := self.inner) is None or not ow.importing.derivative_level() < inner.level:
            return self.flat
        return replace(self.flat, function=lambda *arrays: _vjp(self.flat, inner.sources, arrays)[0])

    def _spread(
        self, xs: Sequence[ow.Tensor], ys: Sequence[ow.Tensor], positions: Sequence[int], count: int
    ) -> Sparse:
        """Return a derivative's results with these rules, at their positions. Zeros are left out again."""
        found = zip(positions, ys, ow.importing.with_rules(self, xs, ys), strict=True)
        return list(map({n: ruled for n, y, ruled in found if known_number(y) != 0}.get, range(count)))

    def _derived(self, kind: str, function: Callable[..., Any], more: Iterable[Any]) -> Flat:
        avals = [*self.flat.avals, *map(_strong, more)]
        return replace(self.flat, name=f"{self.name}_{kind}", function=function, avals=avals)

    def _inexact(self, upstream: Sparse) -> dict[int, ow.Tensor]:
        return {n: dy for n, dy in enumerate(upstream) if dy is not None and _is_inexact(self.results[n])}

    def _cotangents(self, given: Iterable[int], arrays: Sequence[Any]) -> list[Any]:
        """A result that nothing reads gets a symbolic zero, which makes no NaN of an infinity."""
        known = dict(zip(given, arrays, strict=True))
        inexact = (n for n, aval in enumerate(self.results) if _is_inexact(aval))
        return [known.get(n, ad.Zero(self.results[n].to_tangent_aval())) for n in inexact]

    def _from_residuals(
        self, sources: list[int], saved: Sequence[ow.Tensor], given: dict[int, ow.Tensor]
    ) -> list[ow.Tensor] | None:
        """Return the gradients without a second forward pass, if the call has saved what they need."""
        if (forward := self.forward) is None or forward.sources != sources:
            return None

        def backward(*arrays: Any) -> Any:
            pullback = forward.pullback.unflatten(arrays[: len(saved)])
            return pullback(self._cotangents(given, arrays[len(saved) :]))

        avals = [*forward.residuals, *(_strong(self.results[n]) for n in given)]
        try:
            jaxpr = replace(self.flat, function=backward, avals=avals).traced()
        except Exception:  # a rule that closes over a traced value needs both passes in one trace
            return None
        return run(jaxpr, [*saved, *given.values()])


def with_jax_derivatives(
    flat: Flat, results: Sequence[Any], xs: Sequence[ow.Tensor], ys: Sequence[ow.Tensor]
) -> list[ow.Tensor]:
    """Return `ys`, the results of one of JAX's own functions, with JAX's derivatives."""
    if not (any(map(_is_inexact, flat.avals)) and any(map(_is_inexact, results))):
        return list(ys)
    return ow.importing.with_rules(Derivatives(flat, results, is_derivative=True), xs, ys)


def derived_by_jax(flat: Flat, jaxpr: Any, xs: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    """Return the results of a function whose every derivative is left to JAX.

    If a derivative is being traced, they come from the forward pass of `jax.vjp`, with its residuals.
    """
    rules, count = Derivatives(flat, jaxpr.out_avals, is_derivative=False), len(jaxpr.out_avals)
    sources = [n for n, flag in enumerate(ow.importing.are_differentiated(xs)) if flag]
    pullbacks = []

    def forward(*arrays: Any) -> list[Any]:
        ys, pullback = _vjp(flat, sources, arrays)
        residuals, structure = jax.tree.flatten(pullback)
        pullbacks.append(structure)
        return [*ys, *residuals]

    if sources:
        with contextlib.suppress(Exception):  # if the gradient is indeed asked for, it fails again
            jaxpr = replace(flat, function=forward).traced()
            rules.forward = _Forward(sources, pullbacks[0], jaxpr.out_avals[count:])
    found = run(jaxpr, xs)
    return ow.importing.with_rules(rules, xs, found[:count], found[count:])


def _for_some(flat: Flat, sources: Sequence[int], arrays: Sequence[Any]) -> Callable[..., Any]:
    """Return a function of some arguments, which gives the inexact results and then all."""

    def call(*chosen: Any) -> Any:
        ys = flat.function(*(dict(enumerate(arrays)) | dict(zip(sources, chosen, strict=True))).values())
        return [y for y in ys if _is_inexact(jax.typeof(y))], list(ys)

    return call


def _vjp(flat: Flat, sources: Sequence[int], arrays: Sequence[Any]) -> tuple[list[Any], Any]:
    call = _for_some(flat, sources, arrays)
    _, pullback, ys = jax.vjp(call, *(arrays[n] for n in sources), has_aux=True)
    return ys, pullback


def _replayed(flat: Flat, operands: Sequence[ow.Tensor]) -> list[ow.Tensor]:
    with _as_gradient_error(flat.name):
        jaxpr = flat.traced()
    with replaying():
        return run(jaxpr, operands)


@contextlib.contextmanager
def _as_gradient_error(name: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise ow.GradientError(f"JAX cannot derive {name}: {error}, at {current_line()}") from error


def _is_inexact(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.numpy.inexact))


def _strong(aval: Any) -> Any:
    return aval.update(weak_type=False)
