"""Checks a range of graphs in this process: `python -m fuzzer.worker FAMILY LARGEST FIRST STOP [DEVICE]`.

It prints a line of JSON for each, so that the graph that crashes a process is the one after the last line.
"""

from __future__ import annotations

import faulthandler
import json
import sys
import traceback
from dataclasses import asdict, dataclass

import numpy as np

from fuzzer import drawing
from fuzzer.checking import Tally, WrongValueError, check, check_sizes
from fuzzer.regions import drawing as region_drawing

FAMILIES = {"plain": drawing.draw, "regions": region_drawing.draw}
_MOST_SECONDS = 120  # for one graph, after which the process ends with a traceback


@dataclass(frozen=True)
class Outcome:
    seed: int
    elements: int = 0
    tight: int = 0
    fault: str | None = None  # what went wrong, and the graph


def outcome_of(family: str, seed: int, largest: int, device: str) -> Outcome:
    tally = Tally()
    with np.errstate(all="ignore"):
        graph = FAMILIES[family](seed, largest)
        try:
            check(graph, tally, device)
            if device == "cpu":
                check_sizes(graph, Tally())  # other sizes can make a matrix singular, and its bounds idle
        except WrongValueError as error:
            return Outcome(seed, fault=f"{error}\n{graph}")
        except Exception:
            return Outcome(seed, fault=f"{traceback.format_exc(-4)}{graph}")
    return Outcome(seed, tally.elements, tally.tight)


if __name__ == "__main__":
    family, device = sys.argv[1], sys.argv[5] if sys.argv[5:] else "cpu"
    largest, first, stop = map(int, sys.argv[2:5])
    faulthandler.enable()
    for seed in range(first, stop):
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        print(json.dumps(asdict(outcome_of(family, seed, largest, device))), flush=True)
