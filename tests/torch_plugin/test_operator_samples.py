"""PyTorch's own operator samples, two for each operator. `python -m operator_samples` runs them all."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
# The operators that pass wholly in opweave, in float32 with gradients: `--samples 32 --passing FILE`.
PASSING = set(Path(__file__).with_name("passing_operators.txt").read_text().split())
SHARES = 4

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(importlib.util.find_spec, ["torch", "expecttest"])), reason="needs op_db"),
]


def verdicts(record, *options):
    """In a process of its own, since importing PyTorch's test library changes its global settings."""
    path = os.pathsep.join(filter(None, [str(SCRIPTS), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "operator_samples", "--record", str(record), *options]
    run = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]  # nothing is wrong, and nothing fails
    return [json.loads(line)["verdict"] for line in record.read_text().splitlines()]


@pytest.mark.parametrize("share", range(SHARES))
def test_none_is_wrong_and_the_recorded_ones_pass(share, tmp_path):
    found = verdicts(tmp_path / "verdicts.jsonl", "--samples", "2", "--share", str(share), str(SHARES))
    recorded = [verdict for verdict in found if verdict["name"] in PASSING]
    assert len(recorded) >= 550 / SHARES
    assert [verdict for verdict in recorded if verdict["status"] != "passing"] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "mode", ["--dynamic", "--dtype int32", "--importer from_torch --values ties", "--values extremes"]
)
def test_common_operators_in_other_modes(mode, tmp_path):
    names = "add div.* pow clamp amax max.* cumsum sort cat slice unfold gather scatter_reduce.* index_put"
    if "ties" in mode:  # PyTorch's amin and amax share a gradient with an equal element that they left out
        names = names.replace("scatter_reduce.*", "scatter_reduce.[mps]*")
    found = verdicts(tmp_path / "verdicts.jsonl", *names.split(), "--samples", "1", *mode.split())
    assert {verdict["status"] for verdict in found} <= {"passing", "no samples"}
