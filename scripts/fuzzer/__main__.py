"""`scripts/fuzz`: many random graphs against NumPy."""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fuzzer import batches, reach
from fuzzer.batches import BATCH, LEVELS, Setting
from fuzzer.worker import Outcome


class _Batch(NamedTuple):
    family: str
    seeds: range


def _batches(family: str, first: int, count: int) -> list[_Batch]:
    edges = [first, *range((first // BATCH + 1) * BATCH, first + count, BATCH), first + count]
    return [_Batch(family, range(start, stop)) for start, stop in itertools.pairwise(edges) if start < stop]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/fuzz", description="Compare random graphs with NumPy. Exits with 1 if any differs."
    )
    add = parser.add_argument
    add("count", nargs="?", type=int, default=3000, help="how many graphs (default: %(default)s)")
    add("--first", type=int, default=0, metavar="SEED", help="the first graph's number (default: 0)")
    add(
        "--regions",
        type=float,
        default=0.2,
        metavar="SHARE",
        help="of graphs with loops, branches, vmap and jvp (default: %(default)s)",
    )
    add("--levels", nargs="+", choices=[*LEVELS, "neon"], default=LEVELS, help="default: those of x86")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="processes (default: one for each CPU)")
    add("--coverage", action="store_true", help="also report the share of the compiler's branches reached")
    options = parser.parse_args()
    if options.count < 1 or options.first < 0 or options.jobs < 1:
        parser.error("the count and --jobs must be positive, and --first not negative")
    if not 0 <= options.regions <= 1:
        parser.error("--regions must be from 0 to 1")

    with_regions = round(options.count * options.regions)
    work = [
        *_batches("plain", options.first, options.count - with_regions),
        *_batches("regions", options.first, with_regions),
    ]
    totals: Counter[str] = Counter()
    started = time.monotonic()
    with TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        launcher = reach.launcher(folder) if options.coverage else ()

        def run(batch: _Batch) -> list[tuple[str, Outcome]]:
            setting = Setting.of(batch.seeds.start, options.levels)
            return [
                (batch.family, found) for found in batches.run(batch.seeds, setting, launcher, batch.family)
            ]

        for family, outcome in itertools.chain.from_iterable(pool.map(run, work)):
            totals.update(
                graphs=1, faults=int(bool(outcome.fault)), elements=outcome.elements, tight=outcome.tight
            )
            if outcome.fault:
                setting = Setting.of(outcome.seed, options.levels)
                option = " of --regions 1" if family == "regions" else ""
                print(f"Graph {outcome.seed}{option}, {setting}: {outcome.fault}\n", flush=True)
            if totals["graphs"] % 1000 == 0:
                print(f"{totals['graphs']} graphs, {time.monotonic() - started:.0f} s", file=sys.stderr)
        if options.coverage:
            print(reach.report(folder))
    share = totals["tight"] / max(totals["elements"], 1)
    print(f"Compared {totals['elements']:,} elements, {share:.0%} of them to within 1% or better.")
    print(f"{totals['graphs'] - totals['faults']} passed, {totals['faults']} failed")
    return 1 if totals["faults"] else 0


sys.exit(main())
