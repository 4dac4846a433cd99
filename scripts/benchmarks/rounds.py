"""Lets the engines take turns, each in a new process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

from benchmarks.engines import BFLOAT16, IMPORTED, OLD_JAX, OURS
from benchmarks.engines.engine import DEVICE_VARIABLE
from benchmarks.scores import Run
from benchmarks.worker import Measurement

Rounds: TypeAlias = dict[str, list[Measurement]]  # by engine; an empty list if the engine failed

R = TypeVar("R", bound=Run)

_CACHE_VARIABLES = ("OPWEAVE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


@dataclass(frozen=True)
class Schedule:
    engines: list[str]
    rounds: int
    seconds: float  # for which each worker times steps
    peer_python: str
    cold: bool  # whether the first round starts with empty caches of machine code
    device: str = "cpu"
    old_jax_python: str = sys.executable
    importing_python: str = sys.executable  # it has both opweave and JAX

    def turns(self) -> Iterator[tuple[int, str]]:
        """Round and engine. Each round starts with another engine, so none always has a rested machine."""
        for number in range(self.rounds):
            first = number % len(self.engines)
            for engine in self.engines[first:] + self.engines[:first]:
                yield number + 1, engine


@dataclass(frozen=True)
class Workers:
    """Starts processes that share their caches."""

    schedule: Schedule
    environment: dict[str, str]

    def run(self, engine: str, module: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        pythons = {
            OURS: sys.executable,
            BFLOAT16: sys.executable,
            OLD_JAX: self.schedule.old_jax_python,
            IMPORTED: self.schedule.importing_python,
        }
        command = [pythons.get(engine, self.schedule.peer_python), "-m", module, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, check=False)


@contextmanager
def workers_for(schedule: Schedule) -> Iterator[Workers]:
    # OPENBLAS_CORETYPE and its kin can hold a BLAS to slow kernels.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent.parent), *inherited])
    environment[DEVICE_VARIABLE] = schedule.device
    environment["TF_ENABLE_ONEDNN_OPTS"] = "1"
    with tempfile.TemporaryDirectory(prefix="opweave-benchmark-") as folder:
        if schedule.cold:
            environment.update({name: str(Path(folder, name.lower())) for name in _CACHE_VARIABLES})
        yield Workers(schedule, environment)


def run_rounds(schedule: Schedule, model: str, sizes: list[int]) -> Rounds:
    with workers_for(schedule) as workers:
        return take_turns(workers, "benchmarks.worker", Measurement, model, sizes)


def take_turns(
    workers: Workers, module: str, record: Callable[..., R], name: str, sizes: list[int]
) -> dict[str, list[R]]:
    """Runs `module ENGINE NAME SECONDS SIZE...` for each turn. Its last line is a `record` as JSON."""
    schedule = workers.schedule
    rounds: dict[str, list[R]] = {engine: [] for engine in schedule.engines}
    for number, engine in schedule.turns():
        if number > 1 and not rounds[engine]:
            continue
        worker = workers.run(engine, module, engine, name, schedule.seconds, *sizes)
        if worker.returncode:
            rounds[engine] = []
            outcome = failure(worker)
        else:
            rounds[engine].append(record(**json.loads(worker.stdout.splitlines()[-1])))
            outcome = f"{rounds[engine][-1].step_seconds * 1e3:.4g} ms"
        log(f"{name}, round {number}, {engine}: {outcome}")
    return rounds


def failure(worker: subprocess.CompletedProcess[str]) -> str:
    return f"failed with status {worker.returncode}\n{worker.stderr[-3000:]}"


def log(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
