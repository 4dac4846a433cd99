"""`scripts/benchmark inspector [MEASURE...]`."""

import argparse
import shutil
from importlib.metadata import version

from benchmarks import markdown, options
from benchmarks.inspector import costs, showing

_MEASURES = {
    "showing": showing.rows,
    "watching": costs.watching,
    "crowd": costs.crowded,
    "checking": costs.checking,
    "memory": costs.memory,
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark inspector",
        description="Hold the inspector to its targets, in Chromium. Figures are medians of the rounds.",
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"default: {', '.join(_MEASURES)}")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="(default: %(default)s)")
    given = parser.parse_args(arguments)
    names = options.chosen(parser, "measure", given.measures, _MEASURES) or _MEASURES
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which("chromium"):
        parser.error("this needs chromium on PATH")
    rows = [
        [name, f"{markdown.figure(value)} {unit}", f"{limit:g} {unit}", markdown.verdict(value <= limit)]
        for measure in names
        for name, value, limit, unit in _MEASURES[measure](given.rounds)
    ]
    print(markdown.heading([f"opweave {version('opweave')}"], given.rounds), end="\n\n")
    print(markdown.table(["Measure", "Found", "Target", ""], rows))
    return 0
