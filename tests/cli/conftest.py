import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def site(tmp_path):
    """A folder on the import path of the processes that `python` starts."""
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def python(tmp_path, site):
    """Runs Python in a temporary folder, with a wide terminal that has no colours."""
    settings = {"PYTHONPATH": str(site), "COLUMNS": "200", "TERM": "dumb", "NO_COLOR": "1"}

    def run(*args, **more):
        environment = os.environ | settings | more
        command = [sys.executable, *map(str, args)]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300, check=False
        )

    return run


@pytest.fixture
def opweave(python):
    return lambda *args, **settings: python("-m", "opweave", *args, **settings)


@pytest.fixture
def script(tmp_path):
    """Writes a script, and gives its path from the folder that commands run in."""

    def write(source, name="script.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source), encoding="utf-8")
        return name

    return write


@pytest.fixture
def install(site):
    """Installs version 1.0 of a distribution that has one module and one entry point."""

    def write(distribution, group, entry_point, source):
        module = entry_point.split("=")[1].split(":")[0].strip()
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        info = site / f"{distribution.replace('-', '_')}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{entry_point}\n")

    return write
