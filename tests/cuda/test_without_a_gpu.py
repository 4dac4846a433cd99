"""What can be known of the real thing on a machine that has no GPU."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import opweave as ow

HERE = Path(__file__).parent
needs_extra = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the extra [cuda]")
NAMES = [name for plugin in ow.registry.entries(ow.registry.PLUGINS) for name in ow.op_names(plugin)]
ASK = "import opweave as ow; ow.compile([], 1, device='cuda')"


def run(*arguments, **environment):
    settings = {**os.environ, "NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": "", **environment}
    return subprocess.run(arguments, env=settings, capture_output=True, text=True, check=False)


def test_asking_without_the_extra():
    hidden = "import sys; sys.modules['numba_cuda'] = None; "
    assert "DeviceError: the device cuda needs numba-cuda" in run(sys.executable, "-c", hidden + ASK).stderr


@needs_extra
def test_asking_without_a_gpu():
    assert "DeviceError: the device cuda needs an NVIDIA GPU" in run(sys.executable, "-c", ASK).stderr


@needs_extra
@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "names",
    [NAMES[::2], NAMES[1::2], ["training_step", "every_dtype", "loops"]],
    ids=["even", "odd", "large"],
)
def test_every_kernel_compiles_to_ptx_without_stray_float64(names):
    done = run(sys.executable, HERE / "to_ptx.py", *names)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_extra
@pytest.mark.slow
def test_gpu_check_from_a_plain_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    packages = ["numba-cuda[cu13]", "numpy<2.5", "ml-dtypes", "optree", "scipy"]
    subprocess.run([tmp_path / "bin" / "pip", "install", "--quiet", *packages], check=True)
    (sizes := tmp_path / "sizes.json").write_text(json.dumps({"mlp_small": [2, 3, 2]}))
    command = [
        HERE.parents[1] / "scripts" / "gpu-check",
        "--only",
        "Relu",
        "--sizes",
        sizes,
        "--",
        "mlp_small",
    ]
    assert "needs an NVIDIA GPU" in run(*command, PYTHON=str(tmp_path / "bin" / "python")).stderr
    done = run(*command, PYTHON=str(tmp_path / "bin" / "python"), NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed, 0 failed, 0 were not reached" in done.stdout
    assert "| mlp_small |" in done.stdout
