"""Which elements have come to a place in a function, and what their variables hold there.

Paths are joined as soon as they meet, so the work grows with the function and not with its number of paths.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opweave.derivation.values import Arithmetic
from opweave.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Turn:
    """The outcome of one branch."""

    condition: Tensor
    taken: bool

    @functools.cached_property
    def mask(self) -> Tensor:
        return self.condition if self.taken else ~self.condition


Path = tuple[Turn, ...]


class State(NamedTuple):
    path: Path
    variables: dict[str, Any]


def mask_of(path: Path) -> Any:
    """A boolean tensor, or True for all elements."""
    return functools.reduce(operator.and_, (turn.mask for turn in path)) if path else True


def joined(states: Sequence[State], arithmetic: Arithmetic) -> State:
    """One state for the elements of all. Those that parted last are joined first."""
    states = sorted(states, key=lambda state: [(turn.condition.serial, turn.taken) for turn in state.path])
    while len(states) > 1:
        n = max(range(len(states) - 1), key=lambda n: _shared(states[n].path, states[n + 1].path))
        states[n : n + 2] = [_pair(states[n], states[n + 1], arithmetic)]
    return states[0]


def _shared(a: Path, b: Path) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x is not y), min(len(a), len(b)))


def _pair(a: State, b: State, arithmetic: Arithmetic) -> State:
    shared = _shared(a.path, b.path)
    left, right, path = a.path[shared:], b.path[shared:], a.path[:shared]
    forks = left[0].condition is right[0].condition and left[0].taken != right[0].taken
    if not (forks and len(left) == len(right) == 1):
        path = (*path, Turn(mask_of(left) | mask_of(right), True))
    if forks and not left[0].taken:
        a, b = b, a
    condition = left[0].condition if forks else mask_of(left)
    # A variable that only one side has set is never read for the elements of the other.
    both = {
        name: arithmetic.select(condition, value, b.variables[name])
        for name, value in a.variables.items()
        if name in b.variables
    }
    return State(path, {**a.variables, **b.variables, **both})
