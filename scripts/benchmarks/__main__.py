"""The command line of `scripts/benchmark`."""

import argparse
import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import environment
from benchmarks import sizes
from benchmarks.engines import ENGINES, OURS
from benchmarks.report import report
from benchmarks.rounds import Schedule, run_rounds
from benchmarks.scores import faults


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    engines = list(dict.fromkeys(options.engines.split(",")))
    for role, names, known in (("model", options.models, sizes.STANDARD), ("engine", engines, ENGINES)):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"there is no {role} {unknown[0]!r}; choose from {', '.join(known)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.peer_python and not shutil.which(options.peer_python):
        parser.error(f"--peer-python: {options.peer_python} is not a program")
    try:
        chosen = _sizes(options)
    except (OSError, ValueError) as error:
        parser.error(f"--sizes: {error}")

    peer_python = options.peer_python or sys.executable
    if not options.peer_python and engines != [OURS]:
        peer_python = str(environment.prepare(".venv-peers", ["peers"], with_opweave=False))
    schedule = Schedule(engines, options.rounds, options.seconds, peer_python, cold=not options.keep_caches)
    results = {model: run_rounds(schedule, model, values) for model, values in chosen.items()}
    print(report(results, schedule))
    if changed := {model: values for model, values in chosen.items() if values != sizes.STANDARD[model]}:
        print(f"\nSizes: {json.dumps(changed)}")
    if options.json:
        options.json.write_text(json.dumps({"sizes": chosen, "results": results}, default=asdict, indent=1))
    return 1 if any(map(faults, results.values())) else 0


def _sizes(options: argparse.Namespace) -> sizes.Sizes:
    every = sizes.STANDARD if options.random_sizes is None else sizes.at_random(options.random_sizes)
    if options.sizes:
        every = every | sizes.from_file(options.sizes)
    return {model: every[model] for model in options.models or every}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description="Time whole SGD training steps. Exits with 1 if an engine fails or losses differ.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(sizes.STANDARD)}")
    add("--engines", default=",".join(ENGINES), metavar="A,B", help="default: %(default)s")
    add("--rounds", type=int, default=3, metavar="N", help="turns for each engine (default: %(default)s)")
    add("--seconds", type=float, default=1.5, metavar="S", help="timed in each turn (default: %(default)s)")
    add("--sizes", type=Path, metavar="FILE", help='other sizes as JSON, such as {"pinn": [500, 20, 20]}')
    add("--random-sizes", type=int, metavar="SEED", help="draw batches and widths at random")
    add("--peer-python", metavar="PATH", help="an interpreter that has the peers (default: make .venv-peers)")
    add("--keep-caches", action="store_true", help="use the usual caches of machine code, not empty ones")
    add("--json", type=Path, metavar="FILE", help="also write every measurement there")
    return parser


if __name__ == "__main__":
    sys.exit(main())
