"""Lets the engines take turns, each in a new process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from benchmarks.engines import OURS
from benchmarks.worker import Measurement

Rounds: TypeAlias = dict[str, list[Measurement]]  # by engine; an empty list if the engine failed

_CACHE_VARIABLES = ("OPWEAVE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


@dataclass(frozen=True)
class Schedule:
    engines: list[str]
    rounds: int
    seconds: float  # for which each worker times steps
    peer_python: str
    cold: bool  # whether each model starts with empty caches of machine code


def run_rounds(schedule: Schedule, model: str, sizes: list[int]) -> Rounds:
    rounds: Rounds = {engine: [] for engine in schedule.engines}
    with tempfile.TemporaryDirectory(prefix="opweave-benchmark-") as folder:
        environment = _environment(Path(folder) if schedule.cold else None)
        for number in range(schedule.rounds):
            # Each round starts with another engine, so that none always runs on a rested machine.
            first = number % len(schedule.engines)
            for engine in schedule.engines[first:] + schedule.engines[:first]:
                if number and not rounds[engine]:
                    continue
                python = sys.executable if engine == OURS else schedule.peer_python
                command = [python, "-m", "benchmarks.worker", engine, model, str(schedule.seconds)]
                worker = subprocess.run(
                    [*command, *map(str, sizes)], env=environment, capture_output=True, text=True, check=False
                )
                if worker.returncode:
                    rounds[engine] = []
                    outcome = f"failed with status {worker.returncode}\n{worker.stderr[-3000:]}"
                else:
                    rounds[engine].append(Measurement(**json.loads(worker.stdout.splitlines()[-1])))
                    outcome = f"{rounds[engine][-1].step_seconds * 1e3:.4g} ms"
                print(f"{model}, round {number + 1}, {engine}: {outcome}", file=sys.stderr, flush=True)
    return rounds


def _environment(caches: Path | None) -> dict[str, str]:
    # OPENBLAS_CORETYPE and its kin can hold a BLAS to slow kernels.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    environment["PYTHONPATH"] = str(Path(__file__).parent.parent)
    environment["TF_ENABLE_ONEDNN_OPTS"] = "1"
    if caches is not None:
        environment.update({name: str(caches / name.lower()) for name in _CACHE_VARIABLES})
    return environment
