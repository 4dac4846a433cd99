"""The tests that depend on a plan, planned for machines other than this one."""

import os
import subprocess
import sys

import pytest
from pages import ROOT

TESTS = [
    "cpu/test_cached_work.py",
    "cpu/test_large_plans.py",
    "cpu/test_layouts.py",
    "cpu/test_training_ops.py",
    "execution/test_function.py",
    "inspector/test_measures.py",
]


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("level", "cpus"), [("avx512", 64), ("avx2", 6), ("sse4", 1)])
def test_another_machine(level, cpus):
    environment = os.environ | {"OPWEAVE_CPU": level, "OPWEAVE_TEST_MODES": f"cpus={cpus}"}
    command = [sys.executable, "-m", "pytest", "-q", *TESTS]
    done = subprocess.run(
        command, cwd=ROOT / "tests", env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-3000:]
