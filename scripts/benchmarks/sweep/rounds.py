"""Lets the engines take turns at the lines, with one process for each turn."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TypeAlias

from benchmarks.engines import OURS
from benchmarks.rounds import Schedule, Workers, failure, log, workers_for
from benchmarks.scores import median_seconds
from benchmarks.sweep.cases import LINES
from benchmarks.sweep.worker import MARK, Timing

Results: TypeAlias = dict[str, dict[str, list[Timing]]]  # by line and engine; an empty list if it failed


def run_rounds(schedule: Schedule, lines: list[str]) -> Results:
    results: Results = {
        line: {engine: [] for engine in schedule.engines if LINES[line].case.runs_on(engine)}
        for line in lines
    }
    with workers_for(schedule) as workers:
        for number, engine in schedule.turns():
            spelled = [line for line in lines if engine in results[line]]
            working = [line for line in spelled if number == 1 or results[line][engine]]
            start = perf_counter()
            for line, timing in zip(working, _turn(workers, engine, working, schedule.seconds), strict=True):
                results[line][engine] = [*results[line][engine], timing] if timing else []
            log(f"round {number}, {engine}: {len(working)} lines in {perf_counter() - start:.0f} s")
    return results


def _turn(workers: Workers, engine: str, lines: list[str], seconds: float) -> Iterator[Timing | None]:
    """One outcome for each line. If a line ends the process, a new one takes over after it."""
    while lines:
        worker = workers.run(engine, "benchmarks.sweep.worker", engine, seconds, *lines)
        printed = [text.removeprefix(MARK) for text in worker.stdout.splitlines() if text.startswith(MARK)]
        if not printed:
            log(f"{engine}: {failure(worker)}")
            yield from [None] * len(lines)
            return
        outcomes = list(map(json.loads, printed[1:]))
        if len(outcomes) < len(lines):
            outcomes.append({"error": failure(worker)})
        for line, outcome in zip(lines, outcomes, strict=False):
            if "error" in outcome:
                log(f"{line}, {engine}: {outcome['error']}")
            yield None if "error" in outcome else Timing.from_json(outcome)
        lines = lines[len(outcomes) :]


def earlier_peers(path: Path, rounds: int) -> Results:
    """The peers' results from a file that `--json` wrote, with their median time for each of `rounds`."""

    def repeated(runs: list[Timing]) -> list[Timing]:
        return [replace(runs[0], step_seconds=median_seconds(runs))] * rounds if runs else []

    try:
        peers = {
            line: {name: repeated(list(map(Timing.from_json, runs[name]))) for name in runs if name != OURS}
            for line, runs in json.loads(path.read_text(encoding="utf-8"))["lines"].items()
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"{path} was not written by `sweep --json`") from error
    if not any(peers.values()):
        raise ValueError(f"{path} has no times of a peer")
    return peers
