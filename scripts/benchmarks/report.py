"""The results as Markdown tables."""

from __future__ import annotations

import os
import platform
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.rounds import Rounds, Schedule
from benchmarks.scores import faults, score
from benchmarks.worker import Measurement


def report(results: dict[str, Rounds], schedule: Schedule) -> str:
    versions = dict.fromkeys(
        run.version for rounds in results.values() for runs in rounds.values() for run in runs
    )
    sections = [
        f"{_machine()}; {', '.join(versions)}; rounds: {schedule.rounds}",
        *_step_times(results, schedule),
    ]
    caches = "empty caches" if schedule.cold else "the caches as they were"
    tables: dict[str, Callable[[list[Measurement]], str]] = {
        f"First step in seconds, with {caches} (and in later rounds):": _first_step,
        "Peak memory above the idle process in MiB, in the last round:": lambda runs: (
            f"{runs[-1].peak_bytes / 2**20:.0f}"
        ),
        "First and fifth loss:": lambda runs: f"{runs[0].losses[0]:.6g}, {runs[0].losses[-1]:.6g}",
    }
    for title, cell in tables.items():
        rows = [
            [model, *(cell(runs) if runs else "" for runs in rounds.values())]
            for model, rounds in results.items()
        ]
        sections += [title, _table(["model", *schedule.engines], rows)]
    return "\n\n".join(sections)


def _step_times(results: dict[str, Rounds], schedule: Schedule) -> Iterator[str]:
    rows, ratios = [], []
    for model, rounds in results.items():
        faulty, result = faults(rounds), score(rounds)
        times = [faulty.get(engine) or _milliseconds(runs) for engine, runs in rounds.items()]
        rows.append([model, *times, *([result.best_peer, f"{result.ratio:.2f}x"] if result else ["", ""])])
        ratios += [result.ratio] if result else []
    yield "Training step in milliseconds:"
    yield _table(["model", *schedule.engines, "best peer", "ratio"], rows)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        yield f"Geometric mean over the best peer: {mean:.2f}x ({len(ratios)} of {len(results)} models)"


def _milliseconds(runs: list[Measurement]) -> str:
    value = 1e3 * statistics.median(run.step_seconds for run in runs)
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _first_step(runs: list[Measurement]) -> str:
    first, *later = (run.first_seconds for run in runs)
    return f"{first:.2f} ({statistics.median(later):.2f})" if later else f"{first:.2f}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    """Aligned, with the first column to the left and the others to the right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, rule, *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name[1] if name else platform.machine()}, {cores} cores"
