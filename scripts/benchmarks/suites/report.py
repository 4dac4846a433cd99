"""The results of a suite as Markdown tables."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from typing import TypeAlias

from benchmarks import targets
from benchmarks.engines import IMPORTED, OURS
from benchmarks.markdown import heading, table, verdict
from benchmarks.report import first_and_later, mean_speedup, milliseconds
from benchmarks.rounds import Schedule
from benchmarks.scores import faults, score
from benchmarks.suites.catalogue import SUITES
from benchmarks.suites.worker import Measurement

# By workload and engine. One that failed has an empty list, and one that was left out has no entry.
Results: TypeAlias = dict[str, dict[str, list[Measurement]]]


def report(suite: str, results: Results, schedule: Schedule) -> str:
    engines = schedule.engines
    versions = (run.version for rounds in results.values() for runs in rounds.values() for run in runs)
    sections = [heading(versions, schedule.rounds), *_call_times(suite, results, engines)]
    sections += _first_calls(results, schedule, SUITES[suite].ours)
    if {OURS, IMPORTED} <= set(engines):
        sections += ["Written in JAX and imported, against written for opweave:", _imported(results)]
    tables: dict[str, Callable[[list[Measurement]], str]] = {
        "Peak memory above the idle process in MiB, in the last round:": lambda runs: (
            f"{runs[-1].peak_bytes / 2**20:.0f}"
        ),
        "The value and the norm of its gradient:": lambda runs: (
            f"{runs[0].value:.6g}, {math.hypot(*runs[0].gradient_norms):.6g}"
        ),
    }
    for title, cell in tables.items():
        sections += [title, table(["workload", *engines], _rows(results, engines, cell))]
    return "\n\n".join(sections)


def _call_times(suite: str, results: Results, engines: list[str]) -> Iterator[str]:
    rows, ratios = [], []
    for name, rounds in results.items():
        times, target = milliseconds(rounds), targets.SUITE_SPEEDUPS[suite][name]
        best_peer = ratio = met = ""
        if result := score(rounds, SUITES[suite].ours):
            best_peer, ratio, met = result.best_peer, f"{result.ratio:.2f}x", verdict(result.ratio >= target)
            ratios.append(result.ratio)
        rows.append(
            [name, *(times.get(engine, "") for engine in engines), best_peer, ratio, f"{target:g}x", met]
        )
    yield f"{'A call' if suite == 'jax' else 'A value and its gradient'} in milliseconds:"
    yield table(["workload", *engines, "best peer", "ratio", "target", "verdict"], rows)
    if ratios:
        yield mean_speedup(ratios, f"{len(results)} workloads", targets.SUITE_MEAN_SPEEDUPS[suite])


def _imported(results: Results) -> str:
    def pairs(rounds: dict[str, list[Measurement]]) -> list[tuple[float, float]]:
        runs = [] if faults(rounds) else zip(rounds[IMPORTED], rounds[OURS], strict=True)
        return [(1e3 * a.step_seconds, 1e3 * b.step_seconds) for a, b in runs]

    return targets.table(
        [targets.Limit(name, "ms", targets.IMPORTED_LOOP, pairs(rounds)) for name, rounds in results.items()]
    )


def _first_calls(results: Results, schedule: Schedule, ours: str) -> Iterator[str]:
    header = ["workload", *schedule.engines]
    rows = _rows(results, schedule.engines, lambda runs: first_and_later([run.first_seconds for run in runs]))
    if {ours, "jax"} <= set(schedule.engines):
        header.append(f"{ours} over jax")
        for row, rounds in zip(rows, results.values(), strict=True):
            row.append(_first_call_ratios(rounds[ours], rounds["jax"]))
    caches = f"only {OURS}'s runtime and scalar code cached" if schedule.cold else "the caches as they were"
    yield f"First call in seconds, with {caches} (and in later rounds):"
    yield table(header, rows)


def _first_call_ratios(ours: list[Measurement], theirs: list[Measurement]) -> str:
    if not ours or not theirs:
        return ""
    typical = statistics.median(run.first_seconds for run in theirs)  # JAX compiles anew in every round
    return first_and_later([run.first_seconds / typical for run in ours])


def _rows(results: Results, engines: list[str], cell: Callable[[list[Measurement]], str]) -> list[list[str]]:
    return [
        [name, *(cell(rounds[engine]) if rounds.get(engine) else "" for engine in engines)]
        for name, rounds in results.items()
    ]
