"""The suite's own settings, on a copy of them."""

import os
import shutil
import subprocess
import sys

import pytest
from pages import ROOT

HANGS = """
import ctypes, time

def test_in_python():
    time.sleep(1000)

def test_in_native_code():
    library, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)  # its calls keep the GIL
    library.pthread_mutex_init(mutex, None)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)
"""
COMPILES = """
import subprocess, sys

def test_in_a_process_elsewhere(tmp_path):
    script = "from opweave.scalar import cache; cache.write('entry', b'code')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    for name in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    monkeypatch.delenv("OPWEAVE_TEST_CACHE", raising=False)

    def run(source, *options, **environment):
        (tmp_path / "tests" / "test_it.py").write_text(source)
        command, settings = [sys.executable, "-m", "pytest", "-v", *options], os.environ | environment
        return subprocess.run(
            command, cwd=tmp_path, env=settings, capture_output=True, text=True, timeout=120, check=False
        )

    return run


def test_a_hang_ends_and_is_named(suite):
    done = suite(HANGS, "--timeout=1", "-o", "timeout_func_only=true")
    assert done.returncode == 1
    assert "test_in_python FAILED" in done.stdout
    assert "in test_in_native_code" in done.stderr


@pytest.mark.parametrize(("chosen", "folder"), [("", ".opweave_cache"), ("cold", "cold")])
def test_the_users_cache_is_left_alone(suite, tmp_path, chosen, folder):
    done = suite(COMPILES, OPWEAVE_CACHE_DIR=str(tmp_path / "users"), OPWEAVE_TEST_CACHE=chosen)
    assert done.returncode == 0, done.stdout
    assert list(tmp_path.rglob("entry")) == [tmp_path / folder / "code" / "entry"]
