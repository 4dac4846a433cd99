"""`scripts/benchmark epochs`."""

import argparse
import json
import math
import statistics
from collections import defaultdict
from importlib.metadata import version

from benchmarks import markdown, options, targets
from benchmarks.engines import OURS
from benchmarks.rounds import failure, log, workers_for

_ENGINES = [OURS, "eager", "compile"]
_LOSS_ERROR = 0.02  # rounding, grown over an epoch of Adam


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark epochs",
        description="Time epochs of the cnn, with layers and Adam, against PyTorch.",
    )
    parser.add_argument("--rows", type=int, default=6000, help="of the data set (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--engines", default=",".join(_ENGINES), metavar="A,B", help="default: %(default)s")
    options.add_shared(parser, seconds=None)
    given = parser.parse_args(arguments)
    engines = options.chosen(parser, "engine", [OURS, *given.engines.split(",")], _ENGINES)
    schedule = options.schedule(parser, given, engines, cold=False)

    seconds, losses = defaultdict(list), {}
    with workers_for(schedule) as workers:
        for number, engine in schedule.turns():
            worker = workers.run(engine, "benchmarks.epochs.worker", engine, given.rows, given.batch)
            if worker.returncode:
                log(f"{engine} {failure(worker)}")
                return 1
            times, losses[engine] = zip(*json.loads(worker.stdout.splitlines()[-1]), strict=True)
            seconds[engine].append(statistics.fmean(times[1:]))  # the first epoch compiles
            log(f"round {number}, {engine}: {seconds[engine][-1]:.3g} s")
    rows = []
    for engine, rounds in seconds.items():
        ratio = statistics.median(a / b for a, b in zip(rounds, seconds[OURS], strict=True))
        against = ["", ""] if engine == OURS else [f"{ratio:.2f}x", markdown.verdict(ratio >= targets.EPOCH)]
        rows.append(
            [
                engine,
                markdown.figure(statistics.median(rounds)),
                ", ".join(f"{x:.3g}" for x in losses[engine]),
                *against,
            ]
        )
    header = ["engine", "seconds an epoch", "losses", f"over {OURS}", f"at least {targets.EPOCH}x"]
    print(
        markdown.heading([f"{OURS} {version(OURS)}"], schedule.rounds),
        markdown.table(header, rows),
        sep="\n\n",
    )
    options.write_json(given, seconds=seconds, losses=losses)
    if not all(math.isclose(found[0], losses[OURS][0], rel_tol=_LOSS_ERROR) for found in losses.values()):
        log("The first epoch's losses differ.")
        return 1
    return 0
