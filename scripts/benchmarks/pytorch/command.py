"""`scripts/benchmark pytorch [MODEL...]`."""

import argparse
import json
import random
import sys
from importlib.util import find_spec

import environment
from benchmarks import options, sizes
from benchmarks.pytorch.catalogue import BACKENDS, INFERENCE, TRAINING, WORKLOADS
from benchmarks.pytorch.report import Results, report
from benchmarks.pytorch.worker import Measurement
from benchmarks.rounds import take_turns, workers_for
from benchmarks.scores import faults

_STANDARD = {name: list(workload.sizes.values()) for name, workload in WORKLOADS.items()}
_AXES = list(dict.fromkeys(axis for workload in WORKLOADS.values() for axis in workload.sizes))


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    names = options.chosen(parser, "model", given.models, WORKLOADS) or list(WORKLOADS)
    engines = options.chosen(parser, "engine", given.engines.split(","), BACKENDS)
    modes = options.chosen(parser, "mode", given.modes.split(","), (TRAINING, INFERENCE))
    chosen = {name: values for name, values in _sizes(parser, given).items() if name in names}
    # Here opweave needs PyTorch too, so all engines share this environment.
    if not (find_spec("torch") and find_spec("transformers")):
        environment.prepare(".venv", ["slow"])
    given.peer_python = given.peer_python or sys.executable
    schedule = options.schedule(parser, given, engines, cold=not given.keep_caches)

    by_mode: dict[str, Results] = {mode: {} for mode in modes}
    for mode, results in by_mode.items():
        for name, values in chosen.items():
            with workers_for(schedule) as workers:
                results[name] = take_turns(
                    workers, "benchmarks.pytorch.worker", Measurement, f"{name}:{mode}", values
                )
    print(report(by_mode, schedule))
    if changed := {name: values for name, values in chosen.items() if values != _STANDARD[name]}:
        print(f"\nSizes: {json.dumps(changed)}")
    options.write_json(given, sizes=chosen, results=by_mode)
    return 1 if any(faults(rounds) for results in by_mode.values() for rounds in results.values()) else 0


def _sizes(parser: argparse.ArgumentParser, given: argparse.Namespace) -> sizes.Sizes:
    every = dict(_STANDARD)
    if given.random_sizes is not None:
        rng = random.Random(given.random_sizes)
        every = {name: [sizes.near(size, rng) for size in values] for name, values in every.items()}
    every |= options.given_sizes(parser, given, _STANDARD)
    fixed = {axis: value for axis in _AXES if (value := getattr(given, axis)) is not None}
    for axis, value in fixed.items():
        if value < 1:
            parser.error(f"--{axis} must be at least 1")
    for name, workload in WORKLOADS.items():
        if len(every[name]) != len(workload.sizes):
            parser.error(f"--sizes: {name} needs [{', '.join(workload.sizes)}], not {every[name]}")
        every[name] = [fixed.get(axis, size) for axis, size in zip(workload.sizes, every[name], strict=True)]
    return every


def _parser() -> argparse.ArgumentParser:
    orders = (f"{name} [{', '.join(workload.sizes)}]" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark pytorch",
        description="Time PyTorch models under torch.compile. Exits with 1 if an engine fails or differs.",
        epilog=f"The models and their sizes: {'; '.join(orders)}.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="default: all")
    add("--engines", default=",".join(BACKENDS), metavar="A,B", help="default: %(default)s")
    add("--modes", default=TRAINING, metavar="A,B", help=f"{TRAINING} (the default), {INFERENCE} or both")
    for axis in _AXES:
        add(f"--{axis}", type=int, metavar="N", help=f"the {axis} of every model that has one")
    options.add_sizes(parser, example=json.dumps(dict(list(_STANDARD.items())[:1])))
    add("--keep-caches", action="store_true", help="use the usual caches of machine code, not empty ones")
    options.add_shared(parser, seconds=2.0)
    return parser
