"""The results of the PyTorch models as Markdown tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from benchmarks import targets
from benchmarks.markdown import heading, table
from benchmarks.pytorch.catalogue import INFERENCE, TRAINING
from benchmarks.pytorch.worker import Measurement
from benchmarks.report import first_and_later, mean_speedup, milliseconds
from benchmarks.rounds import Schedule
from benchmarks.scores import score

# By model and engine. One that failed has an empty list.
Results: TypeAlias = dict[str, dict[str, list[Measurement]]]

_TITLES = {TRAINING: "Forward and backward in milliseconds:", INFERENCE: "Inference in milliseconds:"}


def report(by_mode: dict[str, Results], schedule: Schedule) -> str:
    every = [runs for results in by_mode.values() for rounds in results.values() for runs in rounds.values()]
    sections = [heading((run.version for runs in every for run in runs), schedule.rounds)]
    for mode, results in by_mode.items():
        sections += [*_call_times(mode, results, schedule), *_other_figures(results, schedule)]
    return "\n\n".join(sections)


def _call_times(mode: str, results: Results, schedule: Schedule) -> Iterator[str]:
    scores = {name: score(rounds) for name, rounds in results.items()}
    rows = [
        [name, *milliseconds(results[name]).values()]
        + ([found.best_peer, f"{found.ratio:.2f}x"] if found else ["", ""])
        for name, found in scores.items()
    ]
    yield _TITLES[mode]
    yield table(["model", *schedule.engines, "best peer", "ratio"], rows)
    if mode == TRAINING and (ratios := [found.ratio for found in scores.values() if found]):
        yield mean_speedup(ratios, f"{len(results)} models", targets.PYTORCH_MEAN_SPEEDUP)


def _other_figures(results: Results, schedule: Schedule) -> Iterator[str]:
    caches = "empty caches" if schedule.cold else "the caches as they were"
    cells: dict[str, Callable[[list[Measurement]], str]] = {
        f"First call in seconds, with {caches} (and in later rounds):": lambda runs: first_and_later(
            [run.first_seconds for run in runs]
        ),
        "Peak memory above the model's in MiB, in the last round:": lambda runs: (
            f"{runs[-1].peak_bytes / 2**20:.0f}"
        ),
    }
    for title, cell in cells.items():
        rows = [
            [name, *(cell(runs) if runs else "" for runs in rounds.values())]
            for name, rounds in results.items()
        ]
        yield title
        yield table(["model", *schedule.engines], rows)
