"""Threads, forks and the disk cache, each in a process of its own."""

import os
import subprocess
import sys

STEP = """
import hashlib, os, sys, threading
import numpy as np, opweave as ow
rng = np.random.default_rng(0)
x, w = ow.input("x", (1500, 90)), ow.Variable(rng.normal(size=(90, 50)).astype("f"))
loss = ow.tanh(x @ w).mean()
step = ow.compile([x], [loss, ow.gradients(loss, w)])
data = rng.normal(size=(1500, 90)).astype("f")
bits = lambda: hashlib.sha256(b"".join(r.tobytes() for r in step(data))).hexdigest()
"""


def output(script, **environment):
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_import_loads_neither_numba_nor_fastapi():
    script = "import sys, opweave; print({'numba', 'llvmlite', 'fastapi', 'opweave_math'} & set(sys.modules))"
    assert output(script) == ["set()"]


def test_results_have_the_same_bits_on_any_number_of_threads():
    assert len({output(STEP + "print(bits())", OPWEAVE_THREADS=n)[0] for n in ("1", "2", "5")}) == 1


def test_a_forked_child_gets_workers_of_its_own():
    script = """
first = bits()
if not os.fork():
    os._exit(bits() != first or threading.active_count() != 2)
print(os.wait()[1])
"""
    assert output(STEP + script, OPWEAVE_THREADS="2") == ["0"]


def test_a_warm_cache_needs_no_numba_and_a_damaged_one_costs_only_time(tmp_path):
    def start():
        return output(STEP + "print(bits(), 'numba' in sys.modules)", OPWEAVE_CACHE_DIR=str(tmp_path))

    bits, compiled = start()
    assert compiled == "True"
    assert start() == [bits, "False"]
    for entry in (tmp_path / "code").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert start() == [bits, "True"]
    assert (tmp_path / "code").stat().st_mode & 0o077 == 0
