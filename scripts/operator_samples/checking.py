"""The verdict on one operator. Many of its samples share one compiled graph, which is far quicker."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import opweave as ow
from operator_samples.cases import OPERATORS, Case, Outcome, Settings, cases_of, eager, outcomes
from operator_samples.comparing import difference
from operator_samples.importing import imported

_TOGETHER = 32
# From the best to the worst. "untraceable" and "wrong in PyTorch" hold for PyTorch's own backends too.
STATUSES = ("no samples", "passing", "left to PyTorch", "untraceable", "wrong in PyTorch", "failing", "wrong")


@dataclass
class Verdict:
    name: str
    status: str = STATUSES[0]
    samples: int = 0
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)

    def add(self, status: str, note: str | None = None) -> None:
        is_worse = STATUSES.index(status) > STATUSES.index(self.status)
        self.status = status if is_worse else self.status
        if note is not None and note not in self.notes:
            self.notes.insert(0 if is_worse else len(self.notes), note)


def _compiled(name: str, cases: Sequence[Case], settings: Settings, backend: str) -> list[Outcome]:
    function = OPERATORS[name].op

    def calls(arguments: list[Any]) -> list[Any]:
        return [function(*args, **kwargs) for args, kwargs in arguments]

    torch.compiler.reset()
    arguments = [case.fresh_arguments() for case in cases]
    compiled = torch.compile(calls, backend=backend, fullgraph=settings.whole, dynamic=settings.dynamic)
    results = compiled(arguments)
    return outcomes(cases, arguments, results)


def _difference(name: str, case: Case, found: Outcome, wanted: Outcome) -> str | None:
    @functools.cache
    def in_double() -> Outcome | None:
        try:
            return eager(name, case, double=True)
        except Exception:  # an argument may ask for the narrower dtype
            return None

    return difference(found, wanted, in_double, has_values=case.has_values)


def _without_opweave(name: str, case: Case, wanted: Outcome, settings: Settings) -> str | None:
    """Return the status of a sample that goes wrong even if PyTorch runs the graph that it traced."""
    try:
        (found,) = _compiled(name, [case], settings, "aot_eager")
    except Exception:
        return "untraceable"
    return _difference(name, case, found, wanted) and "wrong in PyTorch"


def _check(verdict: Verdict, batch: Sequence[tuple[Case, Outcome]], settings: Settings) -> None:
    name, cases = verdict.name, [case for case, _ in batch]
    try:
        with ow.torch.fallbacks() as left:
            if settings.importer == "from_torch":
                found = imported(OPERATORS[name].op, cases)
            else:
                found = _compiled(name, cases, settings, "opweave")
    except ow.torch.UnsupportedError as error:
        verdict.add("left to PyTorch", str(error)[:300])
        return
    except Exception as error:
        if len(batch) == 1:
            status = _without_opweave(name, *batch[0], settings) or "failing"
            verdict.add(status, f"{cases[0]}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
        else:
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                if not _is_settled(verdict):
                    _check(verdict, half, settings)
        return
    verdict.samples += len(batch)
    verdict.add("passing")
    for fallback in left:
        verdict.add("left to PyTorch", f"{fallback.name}: {fallback.reason[:300]}")
    for (case, wanted), outcome in zip(batch, found, strict=True):
        if (problem := _difference(name, case, outcome, wanted)) and not _is_settled(verdict):
            verdict.add(_without_opweave(name, case, wanted, settings) or "wrong", f"{case}: {problem}")


def _is_settled(verdict: Verdict) -> bool:
    """A few bad samples are enough, and each costs compilations of its own."""
    return sum(note.startswith("sample") for note in verdict.notes) >= 3


def check(name: str, settings: Settings) -> Verdict:
    verdict, start = Verdict(name), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        samples = list(cases_of(name, settings))
        for first in range(0, len(samples), _TOGETHER):
            if not _is_settled(verdict):
                _check(verdict, samples[first : first + _TOGETHER], settings)
        if verdict.status == "untraceable" and settings.importer == "compile":
            # The pieces between the graph breaks must still be right.
            pieces = Verdict(name)
            _check(pieces, samples[:_TOGETHER], dataclasses.replace(settings, whole=False))
            if pieces.status in ("failing", "wrong"):
                verdict.add(pieces.status, pieces.notes[0])
    verdict.seconds = round(time.process_time() - start, 2)
    return verdict
