"""`scripts/benchmark precision [MODEL...]`."""

import argparse
import statistics

import numpy as np

from benchmarks import options, sizes
from benchmarks.engines import BFLOAT16, IN_BFLOAT16, OURS
from benchmarks.markdown import figure, heading, table
from benchmarks.rounds import Rounds, run_rounds
from benchmarks.scores import median_seconds

_MODELS = ["mlp_wide", "resnet", "transformer"]
_ENGINES = [OURS, *IN_BFLOAT16]
_TOLERANCE = 0.02  # of a loss, for the eight bits of bfloat16


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark precision",
        description="Time training steps in bfloat16. Exits with 1 if an engine fails or losses differ.",
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(_MODELS)}")
    parser.add_argument("--random-sizes", type=int, metavar="SEED", help="draw the sizes at random")
    options.add_shared(parser, seconds=1.5)
    given = parser.parse_args(arguments)
    models = options.chosen(parser, "model", given.models, sizes.STANDARD) or _MODELS
    every = sizes.STANDARD if given.random_sizes is None else sizes.at_random(given.random_sizes)
    schedule = options.schedule(parser, given, _ENGINES, cold=False)
    results = {model: run_rounds(schedule, model, every[model]) for model in models}
    options.write_json(given, results=results)
    if faulty := [model for model, rounds in results.items() if not _agree(rounds)]:
        print(f"An engine failed, or the losses differ: {', '.join(faulty)}")
        return 1
    print(heading((runs[0].version for runs in results[models[0]].values()), schedule.rounds), end="\n\n")
    header = ["model", *(f"{engine}, ms" for engine in _ENGINES), "over float32", "over autocast"]
    print(table(header, [[model, *_cells(rounds)] for model, rounds in results.items()]))
    return 0


def _agree(rounds: Rounds) -> bool:
    return all(rounds.values()) and all(
        np.allclose(runs[0].losses, rounds[OURS][0].losses, rtol=_TOLERANCE) for runs in rounds.values()
    )


def _cells(rounds: Rounds) -> list[str]:
    def ratio(engine: str) -> float:
        pairs = zip(rounds[engine], rounds[BFLOAT16], strict=True)
        return statistics.median(theirs.step_seconds / ours.step_seconds for theirs, ours in pairs)

    autocast = min(ratio(engine) for engine in IN_BFLOAT16 if engine != BFLOAT16)
    times = (figure(median_seconds(rounds[engine]) * 1e3) for engine in _ENGINES)
    return [*times, f"{ratio(OURS):.2f}x", f"{autocast:.2f}x"]
