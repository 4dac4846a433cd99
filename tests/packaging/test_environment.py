"""`scripts/environment.py`, with the commands that it would run written down instead."""

import pytest

import environment

PROJECT = """
[dependency-groups]
test = ["pytest>=8"]
dev = [{ include-group = "test" }, "ruff"]
"""


@pytest.fixture
def installs(tmp_path, monkeypatch):
    """What each call of pip is asked for."""
    calls = []

    def run(_purpose, *command):
        if "venv" in command:
            (tmp_path / "env" / "bin").mkdir(parents=True)
            for program in ("python", "pip"):
                (tmp_path / "env" / "bin" / program).touch()
        else:
            calls.append([argument for argument in command[4:] if not argument.startswith("--")])

    (tmp_path / "pyproject.toml").write_text(PROJECT)
    monkeypatch.setattr(environment, "ROOT", tmp_path)
    monkeypatch.setattr(environment, "_run", run)
    return calls


def test_only_what_is_new_or_changed_is_installed(installs, tmp_path):
    environment.prepare("env", [])
    environment.prepare("env", ["dev"])
    environment.prepare("env", ["dev"])
    (tmp_path / "pyproject.toml").write_text(PROJECT.replace("8", "9"))
    environment.prepare("env", ["test"])
    assert installs == [[str(tmp_path)], ["pytest>=8", "ruff"], [str(tmp_path), "pytest>=9"]]


def test_an_environment_that_lacks_pip_is_kept(installs, tmp_path, monkeypatch):
    environment.prepare("env", [])
    (tmp_path / "env" / "bin" / "pip").unlink()
    modules = []
    monkeypatch.setattr(environment, "_run", lambda _purpose, *command: modules.append(command[2]))
    environment.prepare("env", [])
    assert modules == ["ensurepip"]


def test_an_environment_without_opweave(installs, tmp_path):
    assert environment.prepare("env", ["test"], with_opweave=False) == tmp_path / "env" / "bin" / "python"
    assert installs == [["pytest>=8"]]
