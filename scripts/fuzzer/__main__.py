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

from fuzzer import batches, reach
from fuzzer.batches import BATCH, LEVELS, Setting
from fuzzer.worker import Outcome


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/fuzz", description="Compare random graphs with NumPy. Exits with 1 if any differs."
    )
    add = parser.add_argument
    add("count", nargs="?", type=int, default=3000, help="how many graphs (default: %(default)s)")
    add("--first", type=int, default=0, metavar="SEED", help="the first graph's number (default: 0)")
    add("--levels", nargs="+", choices=[*LEVELS, "neon"], default=LEVELS, help="default: those of x86")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="processes (default: one for each CPU)")
    add("--coverage", action="store_true", help="also report the share of the compiler's branches reached")
    options = parser.parse_args()
    if options.count < 1 or options.first < 0 or options.jobs < 1:
        parser.error("the count and --jobs must be positive, and --first not negative")

    stop = options.first + options.count
    edges = [options.first, *range((options.first // BATCH + 1) * BATCH, stop, BATCH), stop]
    totals: Counter[str] = Counter()
    started = time.monotonic()
    with TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        launcher = reach.launcher(folder) if options.coverage else ()

        def run(seeds: range) -> list[Outcome]:
            return list(batches.run(seeds, Setting.of(seeds.start, options.levels), launcher))

        for outcome in itertools.chain.from_iterable(
            pool.map(run, itertools.starmap(range, itertools.pairwise(edges)))
        ):
            totals.update(
                graphs=1, faults=bool(outcome.fault), elements=outcome.elements, tight=outcome.tight
            )
            if outcome.fault:
                setting = Setting.of(outcome.seed, options.levels)
                print(f"Graph {outcome.seed}, {setting}: {outcome.fault}\n", flush=True)
            if totals["graphs"] % 1000 == 0:
                print(f"{totals['graphs']} graphs, {time.monotonic() - started:.0f} s", file=sys.stderr)
        if options.coverage:
            print(reach.report(folder))
    share = totals["tight"] / max(totals["elements"], 1)
    print(f"Compared {totals['elements']:,} elements, {share:.0%} of them to within 1% or better.")
    print(f"{totals['graphs'] - totals['faults']} passed, {totals['faults']} failed")
    return 1 if totals["faults"] else 0


sys.exit(main())
