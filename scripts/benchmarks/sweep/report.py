"""The sweep as a Markdown table, worst line first."""

from __future__ import annotations

import math
import statistics
from pathlib import Path

from benchmarks.engines import OURS
from benchmarks.markdown import figure, heading, table, verdict
from benchmarks.scores import faults, median_seconds, score
from benchmarks.sweep.rounds import Results
from benchmarks.targets import SWEEP_LINE


def report(results: Results, rounds: int, peers_from: Path | None = None) -> str:
    engines = list(dict.fromkeys(engine for runs in results.values() for engine in runs))
    ranked, ratios = [], []
    for line, runs in results.items():
        faulty, result = faults(runs), score(runs)
        times = {name: faulty.get(name) or figure(1e6 * median_seconds(runs[name])) for name in runs}
        badness, comparison = math.inf if faulty else 0.0, ["", "", ""]
        if result:
            badness = 1 / result.ratio
            comparison = [result.best_peer, f"{badness:.2f}x", verdict(badness <= SWEEP_LINE)]
            ratios.append(badness)
        ranked.append((badness, [line, *(times.get(name, "") for name in engines), *comparison]))
    ranked.sort(key=lambda pair: -pair[0])

    versions = (run.version for by_engine in results.values() for runs in by_engine.values() for run in runs)
    sections = [heading(versions, rounds)]
    if peers_from:
        sections.append(f"**Not from one run:** the peers' times are earlier ones, from {peers_from}.")
    header = ["line", *engines, "best peer", f"{OURS} / best", "verdict"]
    sections += ["A call in microseconds:", table(header, [row for _, row in ranked])]
    if ratios:
        sections.append(
            f"At most {SWEEP_LINE}x the best peer's time: {sum(ratio <= SWEEP_LINE for ratio in ratios)} "
            f"of {len(results)} lines. Geometric mean: {statistics.geometric_mean(ratios):.2f}x its time."
        )
    return "\n\n".join(sections)
