"""Lets the engines take turns, each in a new process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from benchmarks.engines import OURS
from benchmarks.engines.engine import DEVICE_VARIABLE
from benchmarks.worker import Measurement

Rounds: TypeAlias = dict[str, list[Measurement]]  # by engine; an empty list if the engine failed

_CACHE_VARIABLES = ("OPWEAVE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


@dataclass(frozen=True)
class Schedule:
    engines: list[str]
    rounds: int
    seconds: float  # for which each worker times steps
    peer_python: str
    cold: bool  # whether the first round starts with empty caches of machine code
    device: str = "cpu"

    def turns(self) -> Iterator[tuple[int, str]]:
        """Round and engine. Each round starts with another engine, so none always has a rested machine."""
        for number in range(self.rounds):
            first = number % len(self.engines)
            for engine in self.engines[first:] + self.engines[:first]:
                yield number + 1, engine


@dataclass(frozen=True)
class Workers:
    """Starts processes that share their caches."""

    peer_python: str
    environment: dict[str, str]

    def run(self, engine: str, module: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [sys.executable if engine == OURS else self.peer_python, "-m", module, *map(str, arguments)]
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
        yield Workers(schedule.peer_python, environment)


def run_rounds(schedule: Schedule, model: str, sizes: list[int]) -> Rounds:
    rounds: Rounds = {engine: [] for engine in schedule.engines}
    with workers_for(schedule) as workers:
        for number, engine in schedule.turns():
            if number > 1 and not rounds[engine]:
                continue
            worker = workers.run(engine, "benchmarks.worker", engine, model, schedule.seconds, *sizes)
            if worker.returncode:
                rounds[engine] = []
                outcome = failure(worker)
            else:
                rounds[engine].append(Measurement(**json.loads(worker.stdout.splitlines()[-1])))
                outcome = f"{rounds[engine][-1].step_seconds * 1e3:.4g} ms"
            log(f"{model}, round {number}, {engine}: {outcome}")
    return rounds


def failure(worker: subprocess.CompletedProcess[str]) -> str:
    return f"failed with status {worker.returncode}\n{worker.stderr[-3000:]}"


def log(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
