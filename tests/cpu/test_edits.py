"""No edit leaves stale code behind, in the disk cache or in a process."""

import os
import subprocess
import sys

import numpy as np
import pytest

HELPERS = """
import enum, numba, numpy as np
SCALE = 2.0
TABLE, TERMS = np.array([1.0, 5.0]), [1.0, 7.0]
class Mode(enum.IntEnum):
    ONE = 11
def shift(x, by=13.0):
    return x + by + 17.0
@numba.njit
def jitted(x):
    return x + 19.0
@numba.vectorize(["float64(float64)"])
def lifted(x):
    return x + 23.0
"""
KERNELS = """
import numpy as np, opweave as ow, helpers
from helpers import Mode, lifted
def formula(x):
    tables = helpers.TABLE[1] + helpers.TERMS[1] + Mode.ONE.value
    return helpers.shift(x) * helpers.SCALE + tables + helpers.jitted(x) + lifted(x) + 29.0
each = ow.elementwise(formula)
whole = ow.op(lambda x: x.spec)
@whole.cpu
def _(x, out):
    out[0] = formula(x[0]) + 31.0
found = ow.evaluate([each(np.ones(1)), whole(np.ones(1))])
wanted = formula(1.0), formula(1.0) + 31.0
"""
EDITS = ["2.0", "5.0", "7.0]", "11", "13.0", "17.0", "19.0", "23.0", "29.0", "31.0"]


def edited(text, edits):
    for number in edits:
        text = text.replace(f" {number}", f" 1{number}").replace(f"={number}", f"=1{number}")
    return text


def test_cells_that_are_run_again(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "helpers", helpers := type(sys)("helpers"))
    cell, seen = {"__name__": "__main__"}, set()
    for count in range(len(EDITS) + 1):
        exec(edited(HELPERS, EDITS[:count]), vars(helpers))
        exec(edited(KERNELS, EDITS[:count]), cell)
        np.testing.assert_array_equal(np.ravel(cell["found"]), cell["wanted"])
        seen.add(cell["wanted"])
    assert len(seen) == len(EDITS) + 1


@pytest.mark.parametrize("command", [["kernels.py"], ["-c", "import kernels"]], ids=["script", "package"])
def test_files_that_are_edited_between_processes(tmp_path, command):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    for edits in ([], ["2.0"], ["17.0"], ["31.0"]):
        (tmp_path / "helpers.py").write_text(edited(HELPERS, edits))
        (tmp_path / "kernels.py").write_text(
            edited(KERNELS, edits) + "assert tuple(np.ravel(found)) == wanted"
        )
        subprocess.run([sys.executable, *command], cwd=tmp_path, env=environment, check=True)
