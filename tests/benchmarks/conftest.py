import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run_command():
    """Runs `scripts/benchmark` with the given arguments, in this interpreter's environment."""

    def run(*args):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2] / "scripts")}
        command = [sys.executable, "-m", "benchmarks", *map(str, args)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run
