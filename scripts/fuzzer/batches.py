"""Runs graphs in worker processes, each of which plans for one target in one set of test modes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.worker import Outcome

LEVELS = ("avx512", "avx2", "sse4")
BATCH = 50  # consecutive seeds that share a setting


@dataclass(frozen=True)
class Setting:
    level: str
    small: bool  # thresholds are shrunk, and tensors smaller
    cpus: int

    @staticmethod
    def of(seed: int, levels: Sequence[str] = LEVELS) -> Setting:
        """Levels take turns by batch. Every other round has the usual thresholds and large tensors."""
        round, turn = divmod(seed // BATCH, len(levels))
        return Setting(levels[turn], small=round % 2 == 0, cpus=(2, 2, 3, 16, 1)[round % 5])

    @property
    def largest(self) -> int:
        return 1 << (14 if self.small else 19)

    @property
    def environment(self) -> dict[str, str]:
        modes = ["poison", "verify", f"cpus={self.cpus}", *["small"] * self.small]
        return {"OPWEAVE_CPU": self.level, "OPWEAVE_TEST_MODES": ",".join(modes), "OPWEAVE_THREADS": "2"}


def run(
    seeds: range, setting: Setting, launcher: Sequence[str] = (), family: str = "plain"
) -> Iterator[Outcome]:
    """An outcome for each seed. A crash or a hang is a fault of its graph, and a new process goes on.

    `launcher` goes between the interpreter and the worker's module, as for `-m coverage run`.
    """
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | setting.environment | {"PYTHONPATH": os.pathsep.join(paths)}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    while seeds:
        arguments = map(str, (family, setting.largest, seeds.start, seeds.stop))
        command = [sys.executable, *launcher, "-m", "fuzzer.worker", *arguments]
        worker = subprocess.run(command, env=environment, text=True, capture_output=True, check=False)
        outcomes = [Outcome(**json.loads(line)) for line in worker.stdout.splitlines()]
        yield from outcomes
        seeds = seeds[len(outcomes) :]
        if seeds:
            yield Outcome(
                seeds[0], fault=f"the process ended with {worker.returncode}\n{worker.stderr[:3000]}"
            )
            seeds = seeds[1:]
