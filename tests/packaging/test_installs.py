"""Installs opweave the ways that users do, away from the checkout, and runs the demo and the manual."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest
from pages import PAGES, PEERS, ROOT, blocks, commands

import opweave as ow

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _a_new_users_shell(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("OPWEAVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("BROWSER", "true")


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """A new git repository with the files of the working tree, committed or not."""
    copy = tmp_path / "repository"
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, names.split("\0")):
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", *settings, "commit", "--message", "Snapshot", cwd=copy)
    return copy


def test_from_a_wheel(repository, tmp_path, monkeypatch):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=repository)  # by way of the sdist
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert all(package.startswith("opweave") and f"{package}/py.typed" in names for package in packages)
    assert {"LICENSE", "NOTICE"} <= {Path(name).name for name in names if "/licenses/" in name}
    check_install(wheel, repository, tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "venv" / "bin"), prepend=os.pathsep)
    run("pip", "install", "--no-compile", f"{wheel}[cuda,examples,mpi,onnx]", "mpich", "pytest", cwd=tmp_path)
    for page in PAGES:
        if page.name not in PEERS:
            check_manual(page, tmp_path / page.stem)


@pytest.mark.exhaustive
def test_from_a_git_url(repository, tmp_path):
    check_install(f"git+{repository.as_uri()}", repository, tmp_path)


def test_the_demo_script_in_a_fresh_clone(repository, tmp_path):
    check_demo([repository / "scripts" / "demo"], tmp_path)


def check_install(requirement, repository, folder):
    programs = folder / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=folder)
    run(programs / "pip", "install", requirement, cwd=folder)
    shutil.rmtree(repository)
    run(programs / "opweave", "plugins", "--strict", cwd=folder)
    check_demo([programs / "opweave", "demo"], folder)


def check_manual(page, folder):
    """A page's examples are the script that its commands name, and a small function is their model."""
    folder.mkdir()
    for name in ("train.py", "script.py"):
        (folder / name).write_text(blocks(page, "python"), "utf-8")
    x = ow.input("x", ("batch", 3))
    ow.save(square := ow.compile([x], x * x), folder / "model.safetensors")
    ow.onnx.export(square, folder / "model.onnx")
    for name in ("x.npy", "batch.npy"):
        np.save(folder / name, np.ones((4, 3)))
    run("python", "train.py", cwd=folder)
    for command in commands(page):
        if command[1] == "inspect":
            with serving(command, folder) as (process, _):
                read_until(process, "(Ctrl-C stops)")
        else:
            run(*command, cwd=folder)


def check_demo(command, folder):
    with serving([*command, "--no-browser"], folder) as (demo, url):
        check_page(url)
        assert float(read_until(demo, r"Held-out accuracy: ([\d.]+)%")) >= 97
        read_until(demo, "(Press Ctrl-C)")


@contextlib.contextmanager
def serving(command, folder):
    """The process and its inspector's address. After the block it still serves, and ends well on Ctrl-C."""
    with subprocess.Popen(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run in the background would hand on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as process:
        watchdog = threading.Timer(900, process.kill)
        watchdog.start()
        try:
            url = read_until(process, r"Inspector: (http://127\.0\.0\.1:\S+)")
            yield process, url
            check_page(url)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0, process.stdout.read()
        finally:
            watchdog.cancel()
            process.kill()


def read_until(process, pattern):
    lines = []
    for line in process.stdout:
        if match := re.search(pattern, line):
            return match[1]
        lines.append(line)
    pytest.fail(f"{process.args} ended before it printed {pattern!r}:\n{''.join(lines)}")


def check_page(url):
    """The page loads, and so do the scripts and styles that it names."""
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
        page = client.get(url).raise_for_status()
        assets = re.findall(r'(?:src|href)="([^":]+\.(?:js|css))"', page.text)
        assert assets
        for asset in assets:
            assert client.get(page.url.join(asset)).raise_for_status().content


def test_plugins_as_wheels_in_a_clean_environment(repository, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    run(programs / "pip", "install", repository, "pytest", cwd=tmp_path)
    run(programs / "opweave", "new-plugin", "acme", cwd=tmp_path)
    projects = tmp_path / "acme", repository / "plugins" / "example"
    for project in projects:
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "wheels", cwd=project)
    run(programs / "pip", "install", *(tmp_path / "wheels").iterdir(), cwd=tmp_path)
    for project in projects:
        run(programs / "pytest", "tests", cwd=project)

    def listings():
        in_python = run(programs / "python", "-c", SHOW_PLUGINS, cwd=tmp_path)
        return in_python, run(programs / "opweave", "ops", cwd=tmp_path)

    in_python, listed = listings()
    assert in_python.split() == ["acme", "acme", "example", "example"]
    assert "acme.mish" in listed
    assert "example.grid_sample" in listed
    run(programs / "pip", "uninstall", "--yes", "acme-ops", "example-ops", cwd=tmp_path)
    in_python, listed = listings()
    assert not in_python
    assert "mish" not in listed


# Prints each plugin's name once if `ow` has its op, and again if the inspector lists it.
SHOW_PLUGINS = """
import opweave as ow, urllib.request
with ow.inspect() as inspector:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(inspector.url.replace("/?", "/api/plugins?")).read().decode()
for name in ("acme", "example"):
    if hasattr(ow, name) and ow.evaluate(getattr(ow, name).mish(0.0)) == 0:
        print(name)
    if f"{name}-ops" in page:
        print(name)
"""
