"""Each overhead as limits: what is measured, against what, and the target."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from benchmarks import targets
from benchmarks.engines import OURS
from benchmarks.overheads.chains import STAGES
from benchmarks.overheads.stopping import WORK
from benchmarks.rounds import Schedule, failure, log, run_rounds, workers_for
from benchmarks.scores import faults
from benchmarks.sizes import STANDARD
from benchmarks.sweep import rounds as sweep
from benchmarks.sweep.cases import TRIVIAL_LINE
from benchmarks.targets import Limit

_NEW_BATCHES = (32, 37, 100, 1)
_LONGEST = 256
_PLUGINS = 50
_LARGE_TABLE, _SMALL_TABLE = 1_000_000, 10_000
_LONG_CHAIN = 100_000
_STOPPED_SIZE, _DELAYS = 128, (0.3, 1, 2.1, 4.3)


def call(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    runs = sweep.run_rounds(replace(schedule, engines=[OURS, "jax"]), [TRIVIAL_LINE])[TRIVIAL_LINE]
    ours, theirs = ([1e6 * run.step_seconds for run in runs[engine]] for engine in (OURS, "jax"))
    pairs = [] if faults(runs) else list(zip(ours, theirs, strict=True))
    yield Limit("a trivial call, against jitted JAX", "µs", targets.TRIVIAL_CALL, pairs)


def start(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    # The first round fills the cache for the others, and is the only one that torch.compile is needed for.
    warm = replace(schedule, engines=[OURS, "jax"], rounds=schedule.rounds + 1, seconds=0, cold=True)
    for model in models:
        rounds = run_rounds(warm, model, STANDARD[model])
        rounds |= run_rounds(replace(warm, engines=["compile"], rounds=1), model, STANDARD[model])
        yield from targets.of_starts(model, rounds, cold=True)


def batch(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    rounds = _repeated(replace(schedule, cold=True), "new_batches", STANDARD["cnn"], _NEW_BATCHES)
    for position, size in enumerate(_NEW_BATCHES):
        name = f"cnn: a new batch size of {size}, against its cold start"
        yield Limit(name, "s", targets.NEW_BATCH, rounds[position :: len(_NEW_BATCHES)])


def lengths(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    pairs = _repeated(replace(schedule, rounds=1), "every_length", STANDARD["transformer"], _LONGEST)
    yield Limit(f"transformer: lengths 1 to {_LONGEST}, against one", "kernels", targets.EVERY_LENGTH, pairs)


def memory(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    with_warm_cache = replace(schedule, engines=[OURS, "eager"], rounds=2, seconds=0)
    yield from targets.of_memory("resnet", run_rounds(with_warm_cache, "resnet", STANDARD["resnet"]))


def busy(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    for model in models:
        pairs = _repeated(schedule, "busy_core", model, STANDARD[model], schedule.seconds)
        yield Limit(f"{model}: a step with one core kept busy, against alone", "ms", targets.BUSY_CORE, pairs)


def idle(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    pairs = _repeated(schedule, "idle_workers", "cnn", STANDARD["cnn"], schedule.seconds)
    yield Limit("CPU time of idle workers, against the time that passes", "ms", targets.IDLE_CPU, pairs)


def sparse(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    pairs = _repeated(schedule, "large_table", _LARGE_TABLE, _SMALL_TABLE, schedule.seconds)
    name = f"a step on an embedding of {_LARGE_TABLE:,} rows, against {_SMALL_TABLE:,}"
    yield Limit(name, "µs", targets.LARGE_TABLE, pairs)


def imports(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    pairs = _repeated(schedule, "many_plugins", _PLUGINS)
    yield Limit(f"import opweave with {_PLUGINS} plugins, against none", "ms", targets.MANY_PLUGINS, pairs)


def chain(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    pairs = _repeated(replace(schedule, rounds=1), "long_chain", _LONG_CHAIN, _LONG_CHAIN // 10)
    for position, (stage, unit) in enumerate(itertools.product(STAGES, ("s", "MiB"))):
        name = f"{stage} a chain of {_LONG_CHAIN:,} ops, against a tenth of it"
        yield Limit(name, unit, targets.TEN_TIMES_THE_OPS, pairs[position : position + 1])


def stop(schedule: Schedule, models: list[str]) -> Iterator[Limit]:
    pairs = _repeated(replace(schedule, rounds=1), "ctrl_c", _STOPPED_SIZE, _DELAYS)
    for position, work in enumerate(WORK):
        yield Limit(
            f"Ctrl-C in {work}, against a second", "s", targets.CTRL_C, pairs[position : position + 1]
        )


def _repeated(schedule: Schedule, experiment: str, *arguments: object) -> list[tuple[float, float]]:
    """The pairs of all rounds of a function of `worker`, or none if one fails. Each round starts afresh."""
    pairs = []
    for number in range(1, schedule.rounds + 1):
        with workers_for(schedule) as workers:
            worker = workers.run(OURS, "benchmarks.overheads.worker", experiment, json.dumps(arguments))
        outcome = failure(worker) if worker.returncode else worker.stdout.splitlines()[-1]
        log(f"{experiment}, round {number}: {outcome}")
        if worker.returncode:
            return []
        pairs += [(ours, other) for ours, other in json.loads(outcome)]
    return pairs


class Measure(NamedTuple):
    limits: Callable[[Schedule, list[str]], Iterator[Limit]]
    peers: tuple[str, ...] = ()


MEASURES = {
    "call": Measure(call, ("jax",)),
    "start": Measure(start, ("jax", "compile")),
    "batch": Measure(batch),
    "lengths": Measure(lengths),
    "memory": Measure(memory, ("eager",)),
    "busy": Measure(busy),
    "idle": Measure(idle),
    "sparse": Measure(sparse),
    "imports": Measure(imports),
    "chain": Measure(chain),
    "stop": Measure(stop),
}
