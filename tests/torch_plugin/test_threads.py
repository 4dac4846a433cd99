"""Compiled programs run on PyTorch's threads, as many as it is told to use."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.slow

SCRIPT = """
import multiprocessing, threading, numpy as np, torch, opweave as ow

thread = ow.c_function("pthread_self", lambda: pthread_self)

@ow.op
def threads_of(x):
    return ow.Spec(x.shape, "uint64")

@threads_of.cpu
def _(x, out, *, part):
    for i in ow.share(part, len(x)):
        total = 0.0
        for n in range(100_000):
            total += np.sin(x[i] + n)
        out[i] = thread() if total < 1e9 else 0

threads_of.cost(lambda x: 1e8)

@torch.library.custom_op("threads::of", mutates_args=())
def of(x: torch.Tensor) -> torch.Tensor:
    raise AssertionError

of.register_fake(lambda x: torch.empty(x.shape, dtype=torch.int64))
ow.torch.operator("threads.of")(threads_of)

def seen():
    function = torch.compile(lambda x: of(x), backend="opweave")
    return {n for _ in range(5) for n in function(torch.ones(64)).tolist()}

torch.set_num_threads(2)
found = seen()
ours = {t.ident for t in threading.enumerate() if t.name.startswith("opweave")}
assert len(found) == 2 and ours and not found & ours, (found, ours)
child = multiprocessing.get_context("fork").Process(target=seen)
child.start()
child.join(60)
child.kill()
assert child.exitcode == 0
torch.set_num_threads(1)
assert seen() == {threading.get_ident()}
"""
PREAMBLE = (
    "import ctypes\npthread_self = ctypes.CFUNCTYPE(ctypes.c_uint64)(('pthread_self', ctypes.CDLL(None)))"
)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork, and PyTorch with OpenMP")
def test_kernels_run_on_pytorchs_threads_and_survive_a_fork(tmp_path):
    (tmp_path / "script.py").write_text(PREAMBLE + SCRIPT)
    subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=os.environ | {"OPWEAVE_THREADS": "2"}, check=True
    )
