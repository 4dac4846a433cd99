"""Decides which times count, and how opweave's compare with the best peer's."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from benchmarks.engines import IMPORTED, OURS

_LOSS_TOLERANCE, _DESCENT_TOLERANCE, _ROUNDING = 1e-3, 0.02, 2e-6
_OUR_ENGINES = (OURS, IMPORTED)


class Run(Protocol):
    """What one engine measured in one round."""

    @property
    def step_seconds(self) -> float: ...

    def agrees_with(self, other: Any) -> bool: ...


class Score(NamedTuple):
    best_peer: str
    ratio: float  # the median over the rounds of that peer's time divided by ours


def losses_agree(a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether the losses are equal, and fall equally far from the first.

    A few small steps hardly move a loss, so a wrong gradient would pass the first test alone.
    """
    scale = max(map(abs, [*a, *b]))
    descents = a[0] - a[-1], b[0] - b[-1]
    slack = _DESCENT_TOLERANCE * max(map(abs, descents)) + _ROUNDING * scale
    close = all(abs(x - y) <= _LOSS_TOLERANCE * scale < float("inf") for x, y in zip(a, b, strict=True))
    return close and abs(descents[0] - descents[1]) <= slack


def faults(rounds: Mapping[str, Sequence[Run]]) -> dict[str, str]:
    """Why an engine's time does not count: it failed, or its results differ from those that most share."""
    # Peers come first, so that in a tie it is opweave that differs.
    candidates = [
        runs[0] for engine in sorted(rounds, key=_OUR_ENGINES.__contains__) if (runs := rounds[engine])
    ]
    reference = max(candidates, key=lambda a: sum(map(a.agrees_with, candidates)), default=None)
    return {
        engine: "differs" if runs else "failed"
        for engine, runs in rounds.items()
        if not runs or not all(run.agrees_with(reference) for run in runs)
    }


def median_seconds(runs: Sequence[Run]) -> float:
    return statistics.median(run.step_seconds for run in runs)


def score(rounds: Mapping[str, Sequence[Run]], ours: str = OURS) -> Score | None:
    """None without opweave or without a peer, or after any fault: the missing peer may be the best."""
    if ours not in rounds or rounds.keys() <= set(_OUR_ENGINES) or faults(rounds):
        return None
    scores = [
        Score(
            peer,
            statistics.median(
                a.step_seconds / b.step_seconds for a, b in zip(runs, rounds[ours], strict=True)
            ),
        )
        for peer, runs in rounds.items()
        if peer not in _OUR_ENGINES
    ]
    return min(scores, key=lambda candidate: candidate.ratio)
