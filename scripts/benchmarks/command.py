"""`scripts/benchmark [MODEL...]`: whole training steps."""

import argparse
import json

from benchmarks import flops, options, peak, sizes
from benchmarks.engines import ENGINES, OURS
from benchmarks.report import report
from benchmarks.rounds import run_rounds
from benchmarks.scores import faults


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    models = options.chosen(parser, "model", given.models, sizes.STANDARD)
    engines = options.chosen(parser, "engine", given.engines.split(","), ENGINES)
    every = sizes.STANDARD if given.random_sizes is None else sizes.at_random(given.random_sizes)
    every = every | options.given_sizes(parser, given, sizes.STANDARD)
    chosen = {model: every[model] for model in models or every}
    schedule = options.schedule(parser, given, engines, cold=not given.keep_caches)

    # A disturbance can only lower the peak, so it is measured between all models and the highest counts.
    results, peak_rate = {}, peak.flops_per_second()
    for model, values in chosen.items():
        results[model] = run_rounds(schedule, model, values)
        peak_rate = max(peak_rate, peak.flops_per_second())
    work = {model: flops.of_step(model, chosen[model]) for model in results if results[model].get(OURS)}
    print(report(results, schedule, work, peak_rate))
    if changed := {model: values for model, values in chosen.items() if values != sizes.STANDARD[model]}:
        print(f"\nSizes: {json.dumps(changed)}")
    options.write_json(given, sizes=chosen, results=results, flops=work, peak_flops_per_second=peak_rate)
    return 1 if any(map(faults, results.values())) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description="Time whole SGD training steps. Exits with 1 if an engine fails or losses differ.",
        epilog="Others: %(prog)s loops, science, ops, jax, pytorch, precision, varying, sweep, overheads, "
        "epochs, "
        "inspector, onnx and ranks.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(sizes.STANDARD)}")
    add("--engines", default=",".join(ENGINES), metavar="A,B", help="default: %(default)s")
    options.add_sizes(parser, example='{"pinn": [500, 20, 20]}')
    add("--device", choices=["cpu", "cuda"], default="cpu", help="default: %(default)s")
    add("--keep-caches", action="store_true", help="use the usual caches of machine code, not empty ones")
    options.add_shared(parser, seconds=1.5)
    return parser
