"""`scripts/benchmark varying [WORKLOAD...]`."""

import argparse
import dataclasses
import json
import statistics
from collections import defaultdict
from importlib.metadata import version

from benchmarks import markdown, options, targets
from benchmarks.engines import OURS
from benchmarks.rounds import Schedule, failure, log, workers_for
from benchmarks.varying.worker import REPEATED, TIMED, WORKLOADS, Timing

_HEADER = [
    "workload",
    "opweave ms",
    "new plans",
    "over repeated",
    "peer",
    "peer ms",
    "ratio",
    "target",
    "verdict",
]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark varying", description="Time calls at sizes that have not been seen before."
    )
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}"
    )
    options.add_shared(parser, seconds=None)
    given = parser.parse_args(arguments)
    rows, results = [], {}
    for name in options.chosen(parser, "workload", given.workloads, WORKLOADS) or WORKLOADS:
        peer = WORKLOADS[name].peer
        schedule = options.schedule(parser, given, [OURS, peer] if peer == "eager" else [OURS], cold=False)
        schedule = dataclasses.replace(schedule, engines=[OURS, peer, *[REPEATED] * (peer == "eager")])
        if (timings := _rounds(schedule, name)) is None:
            return 1
        results[name] = timings
        rows.append([name, *_figures(timings, peer)])
    print(
        markdown.heading([f"{OURS} {version(OURS)}"], given.rounds), markdown.table(_HEADER, rows), sep="\n\n"
    )
    options.write_json(given, workloads=results)
    return 0


def _rounds(schedule: Schedule, name: str) -> dict[str, list[Timing]] | None:
    """Each round draws other sizes, which are the same for all engines."""
    timings = defaultdict(list)
    with workers_for(schedule) as workers:
        for number, engine in schedule.turns():
            python = "eager" if engine == "eager" else OURS
            worker = workers.run(python, "benchmarks.varying.worker", engine, name, number)
            if worker.returncode:
                log(f"{name}, {engine}: {failure(worker)}")
                return None
            timings[engine].append(Timing(**json.loads(worker.stdout.splitlines()[-1])))
            log(f"{name}, round {number}, {engine}: {timings[engine][-1]}")
    return timings


def _figures(timings: dict[str, list[Timing]], peer: str) -> list[str]:
    def over(a: str, b: str) -> float:
        return statistics.median(x.seconds / y.seconds for x, y in zip(timings[a], timings[b], strict=True))

    def milliseconds(engine: str) -> str:
        return markdown.figure(1e3 * statistics.median(timing.seconds for timing in timings[engine]) / TIMED)

    slower = over(OURS, REPEATED) if REPEATED in timings else None
    target = targets.NEW_SIZES_OVER_EAGER if peer == "eager" else 1
    met = over(peer, OURS) >= target and (slower or 0) <= targets.NEW_SIZES_OVER_REPEATED
    plans = "/".join(str(timing.plans) for timing in timings[OURS])
    return [
        *(milliseconds(OURS), plans, "" if slower is None else f"{slower:.2f}x", peer, milliseconds(peer)),
        *(f"{over(peer, OURS):.2f}x", f"{target}x", markdown.verdict(met)),
    ]
