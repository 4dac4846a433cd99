"""The results of the models as Markdown tables."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from benchmarks import targets
from benchmarks.engines import OURS
from benchmarks.markdown import figure, heading, table, verdict
from benchmarks.rounds import Rounds, Schedule
from benchmarks.scores import Run, faults, median_seconds, score
from benchmarks.worker import Measurement


def report(results: dict[str, Rounds], schedule: Schedule, flops: dict[str, int], peak_rate: float) -> str:
    """`flops` are those of one step of each model, and `peak_rate` is the machine's FLOP/s."""
    versions = (run.version for rounds in results.values() for runs in rounds.values() for run in runs)
    times = (
        _step_times(results, schedule, flops, peak_rate)
        if schedule.device == "cpu"
        else _gpu_times(results, schedule)
    )
    sections = [heading(versions, schedule.rounds), *times]
    caches = "empty caches" if schedule.cold else "the caches as they were"
    tables: dict[str, Callable[[list[Measurement]], str]] = {
        f"First step in seconds, with {caches} (and in later rounds):": lambda runs: first_and_later(
            [run.first_seconds for run in runs]
        ),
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
        sections += [title, table(["model", *schedule.engines], rows)]
    limits: list[targets.Limit] = []
    for model, rounds in results.items():
        limits += [*targets.of_starts(model, rounds, cold=schedule.cold), *targets.of_memory(model, rounds)]
    if limits and schedule.device == "cpu":
        sections += ["Targets for the first step and for memory:", targets.table(limits)]
    return "\n\n".join(sections)


def _step_times(
    results: dict[str, Rounds], schedule: Schedule, flops: dict[str, int], peak_rate: float
) -> Iterator[str]:
    rows, ratios = [], []
    for model, rounds in results.items():
        faulty, result, target = faults(rounds), score(rounds), targets.SPEEDUPS[model]
        counts = OURS in rounds and OURS not in faulty
        share = flops[model] / median_seconds(rounds[OURS]) / peak_rate if counts else 0
        best_peer = ratio = met = ""
        if result:
            best_peer, ratio = result.best_peer, f"{result.ratio:.2f}x"
            met = verdict(result.ratio >= target or share >= targets.SHARE_OF_PEAK)
            ratios.append(result.ratio)
        rows.append(
            [
                model,
                *milliseconds(rounds).values(),
                best_peer,
                ratio,
                f"{share:.0%}" if counts else "",
                f"{target:g}x",
                met,
            ]
        )
    yield "Training step in milliseconds:"
    yield table(["model", *schedule.engines, "best peer", "ratio", "of peak", "target", "verdict"], rows)
    yield (
        f"Peak on all cores: {peak_rate / 1e9:.0f} GFLOP/s. "
        f"A model on which {OURS} reaches {targets.SHARE_OF_PEAK:.0%} of it has met its target."
    )
    if ratios:
        yield mean_speedup(ratios, f"{len(results)} models", targets.MEAN_SPEEDUP)


def _gpu_times(results: dict[str, Rounds], schedule: Schedule) -> Iterator[str]:
    """The processor's peak and the targets that rest on it say nothing here."""
    rows = []
    for model, rounds in results.items():
        result = score(rounds)
        rows.append(
            [
                model,
                *milliseconds(rounds).values(),
                *((result.best_peer, f"{result.ratio:.2f}x") if result else ("", "")),
            ]
        )
    yield "Training step on the GPU in milliseconds:"
    yield table(["model", *schedule.engines, "best peer", "ratio"], rows)


def milliseconds(rounds: Mapping[str, Sequence[Run]]) -> dict[str, str]:
    """Each engine's time, or why it does not count."""
    faulty = faults(rounds)
    return {
        engine: faulty.get(engine) or figure(1e3 * median_seconds(runs)) for engine, runs in rounds.items()
    }


def first_and_later(seconds: Sequence[float]) -> str:
    first, *later = seconds
    return f"{first:.2f} ({statistics.median(later):.2f})" if later else f"{first:.2f}"


def mean_speedup(ratios: Sequence[float], out_of: str, target: float) -> str:
    mean = statistics.geometric_mean(ratios)
    return (
        f"Geometric mean over the best peer: {mean:.2f}x ({len(ratios)} of {out_of}); "
        f"target {target}x, {verdict(mean >= target)}. "
        f"Slower than the best peer: {sum(ratio < 1 for ratio in ratios)}."
    )
