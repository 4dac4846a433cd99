import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run_command():
    """Runs `scripts/benchmark` with the given arguments, in this interpreter's environment."""

    def run(*args):
        folders = [str(Path(__file__).parents[2] / "scripts"), os.environ.get("PYTHONPATH")]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
        command = [sys.executable, "-m", "benchmarks", *map(str, args)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run
