"""`scripts/benchmark onnx [MODEL...]`."""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import opweave as ow
from benchmarks import markdown, options
from benchmarks.onnx.models import MODELS, session_for
from benchmarks.timing import call_times

_TOLERANCE = 1e-4
_PAUSE = 0.2  # seconds, for the other engine's idle threads to stop spinning
_HEADER = [
    "model",
    "batch",
    "size",
    "opweave ms",
    "ONNX Runtime ms",
    "ratio",
    "no slower",
    "largest difference",
]


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    rows, differences = [], []
    for name in options.chosen(parser, "model", given.models, MODELS) or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            path = MODELS[name].file(Path(folder))
            function, session = ow.onnx.load(path), session_for(path)
        for sizes in MODELS[name].sizes:
            feeds = MODELS[name].feeds(*sizes)
            calls = [functools.partial(function, **feeds), functools.partial(session.run, None, feeds)]
            differences.append(float(np.abs(calls[0]() - calls[1]()[0]).max()))
            ours, theirs = _medians(calls, given.rounds, given.seconds)
            figures = map(markdown.figure, (*sizes, 1e3 * ours, 1e3 * theirs))
            verdict = markdown.verdict(ours <= theirs)
            rows.append([name, *figures, f"{ours / theirs:.2f}", verdict, f"{differences[-1]:.1e}"])
    versions = [f"{package} {version(package)}" for package in ("opweave", "onnxruntime")]
    print(markdown.heading(versions, given.rounds), markdown.table(_HEADER, rows), sep="\n\n")
    return 0 if all(difference <= _TOLERANCE for difference in differences) else 1


def _medians(calls: Sequence[Callable[[], Any]], rounds: int, seconds: float) -> list[float]:
    """The engines take turns, so that both meet the same noise."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, times, strict=True):
            time.sleep(_PAUSE)
            call()
            found.append(statistics.median(call_times(call, seconds, fewest=3)))
    return list(map(statistics.median, times))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark onnx",
        description="Time inference beside ONNX Runtime. Exits with 1 if results differ by over 1e-4.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(MODELS)}")
    add("--rounds", type=int, default=3, choices=range(1, 100), metavar="N", help="default: %(default)s")
    add("--seconds", type=float, default=0.5, help="for each engine, size and round (default: %(default)s)")
    return parser
