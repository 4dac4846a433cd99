"""`scripts/benchmark ranks [MODEL...]`."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import markdown, options, targets
from benchmarks.engines import OURS

_MODELS = ["resnet", "cnn", "transformer"]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark ranks",
        description="Time single-threaded ranks that share a batch, against one on the whole of it.",
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(_MODELS)}")
    parser.add_argument("--ranks", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    given = parser.parse_args(arguments)
    launcher = shutil.which("mpiexec") or shutil.which("mpiexec", path=Path(sys.executable).parent)
    if launcher is None:
        parser.error("there is no mpiexec: install mpi4py and mpich")
    rows = []
    for model in options.chosen(parser, "model", given.models, _MODELS) or _MODELS:
        pairs = [[_seconds(launcher, n, model) for n in (1, given.ranks)] for _ in range(given.rounds)]
        times = [markdown.figure(1e3 * statistics.median(column)) for column in zip(*pairs, strict=True)]
        ratio = statistics.median(one / several for one, several in pairs)
        rows.append([model, *times, f"{ratio:.2f}x", markdown.verdict(ratio >= targets.RANKS)])
    header = ["model", "1 rank, ms", f"{given.ranks} ranks, ms", "ratio", f"at least {targets.RANKS}x"]
    print(
        markdown.heading([f"{OURS} {version(OURS)}"], given.rounds), markdown.table(header, rows), sep="\n\n"
    )
    return 0


def _seconds(launcher: str, ranks: int, model: str) -> float:
    command = [launcher, "-n", str(ranks), sys.executable, "-m", "benchmarks.ranks.worker", model]
    environment = os.environ | {"OPWEAVE_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    return float(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
