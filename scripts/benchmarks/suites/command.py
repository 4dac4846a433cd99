"""`scripts/benchmark SUITE [WORKLOAD...]`, for the suites `loops`, `science`, `ops` and `jax`."""

import argparse
import json
import random
from dataclasses import replace

from benchmarks import options, sizes
from benchmarks.engines import IMPORTED, OURS
from benchmarks.rounds import Schedule, failure, log, take_turns, workers_for
from benchmarks.scores import faults
from benchmarks.suites.catalogue import SUITES, WORKLOADS, Suite
from benchmarks.suites.report import report
from benchmarks.suites.worker import Measurement


def main(arguments: list[str]) -> int:
    """The first argument names the suite."""
    title, suite = arguments[0], SUITES[arguments[0]]
    parser = _parser(title, suite)
    given = parser.parse_args(arguments[1:])
    names = options.chosen(parser, "workload", given.workloads, suite.workloads)
    engines = options.chosen(parser, "engine", given.engines.split(","), suite.engines)
    every = _sizes(parser, given, suite)
    chosen = {name: every[name] for name in names or every}
    schedule = options.schedule(parser, given, engines, cold=not given.keep_caches)

    results = {name: _run_rounds(schedule, name, values) for name, values in chosen.items()}
    print(report(title, results, schedule))
    if changed := {name: values for name, values in chosen.items() if values != suite.standard_sizes[name]}:
        print(f"\nSizes: {json.dumps(changed)}")
    options.write_json(given, sizes=chosen, results=results)
    return 1 if any(map(faults, results.values())) else 0


def _run_rounds(schedule: Schedule, name: str, values: list[int]) -> dict[str, list[Measurement]]:
    engines = [engine for engine in schedule.engines if WORKLOADS[name].suits(engine, values)]
    if not engines:
        return {}
    with workers_for(replace(schedule, engines=engines)) as workers:
        for ours in (engine for engine in (OURS, IMPORTED) if schedule.cold and engine in engines):
            primer = workers.run(ours, "benchmarks.suites.priming", ours, name, *values)
            if primer.returncode:
                log(f"{name}, priming the cache: {failure(primer)}")
                return {ours: []}
        return take_turns(workers, "benchmarks.suites.worker", Measurement, name, values)


def _sizes(parser: argparse.ArgumentParser, given: argparse.Namespace, suite: Suite) -> sizes.Sizes:
    every = suite.standard_sizes
    if given.random_sizes is not None:
        rng = random.Random(given.random_sizes)
        every = {name: [sizes.near(size, rng) for size in values] for name, values in every.items()}
    every |= options.given_sizes(parser, given, suite.standard_sizes)
    for name, workload in suite.workloads.items():
        if len(every[name]) != len(workload.sizes):
            parser.error(f"--sizes: {name} needs [{', '.join(workload.sizes)}], not {every[name]}")
    return every


def _parser(title: str, suite: Suite) -> argparse.ArgumentParser:
    orders = (f"{name} [{', '.join(workload.sizes)}]" for name, workload in suite.workloads.items())
    parser = argparse.ArgumentParser(
        prog=f"scripts/benchmark {title}",
        description="Time each workload. Exits with 1 if an engine fails or results differ.",
        epilog=f"The workloads and their sizes: {'; '.join(orders)}.",
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    add("--engines", default=",".join(suite.engines), metavar="A,B", help="default: %(default)s")
    options.add_sizes(parser, example=json.dumps(dict(list(suite.standard_sizes.items())[:1])))
    add("--keep-caches", action="store_true", help="use the usual caches of machine code, not new ones")
    options.add_shared(parser, seconds=1.0)
    add("--old-jax-python", metavar="PATH", help="one that has JAX 0.4.31 (default: make .venv-old-jax)")
    return parser
