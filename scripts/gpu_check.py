"""Proves the CUDA device on a real GPU: the recorded cases, the checker, and then the nine benchmarks.

It runs from a plain checkout that has only NumPy, Numba and numba-cuda, and skips a peer that is absent.
Compiling kernels takes most of the time, so the checks are spread over the CPUs.
"""

import argparse
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_PEERS = {"jax": "jax", "eager": "torch", "compile": "torch"}
_MOST_PROCESSES = 16  # each holds a CUDA context


def make_importable(folder: Path) -> None:
    """Stands in for an installation, in this process and in those that it starts."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    (info := folder / f"opweave-{project['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: opweave\nVersion: {project['version']}\n")
    groups = project["entry-points"].items()
    text = "".join(
        f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups
    )
    (info / "entry_points.txt").write_text(text)
    paths = [
        str(folder),
        *(str(ROOT / part) for part in ("core", "plugins", "inspector", "scripts", "tests")),
    ]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))


def check_one(name: str) -> str | None:
    """What is wrong with a recorded case or an op, if anything."""
    recorded, ow = map(importlib.import_module, ("recorded", "opweave"))
    try:
        if name in recorded.CASES:
            recorded.check(recorded.CASES[name], "float32", device="cuda")
        else:
            ow.check(name, order=1, only="CPU against CUDA")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def run_checks(words: list[str], seconds: float) -> bool:
    recorded, ow = map(importlib.import_module, ("recorded", "opweave"))
    ops = [name for plugin in ow.registry.entries(ow.registry.PLUGINS) for name in ow.op_names(plugin)]
    names = [name for name in (*recorded.CASES, *ops) if not words or any(word in name for word in words)]
    passed = failed = 0
    workers = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        pending = {pool.submit(check_one, name): name for name in names}
        try:
            for future in as_completed(pending, seconds):
                if fault := future.result():
                    print(f"FAILED {pending[future]}: {fault}", flush=True)
                passed, failed = passed + (not fault), failed + bool(fault)
        except TimeoutError:
            pool.shutdown(cancel_futures=True)
    print(
        f"{passed} checks passed, {failed} failed, {len(names) - passed - failed} were not reached",
        flush=True,
    )
    return 0 < passed == len(names)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/gpu-check", description=__doc__, epilog="Other options go to scripts/benchmark."
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="TEXT", help="check the names that have it")
    parser.add_argument("--minutes", type=float, default=9.5, help="when to stop (default: %(default)s)")
    given, options = parser.parse_known_args()
    deadline = time.monotonic() + 60 * given.minutes
    with tempfile.TemporaryDirectory() as folder:
        make_importable(Path(folder))
        ow = importlib.import_module("opweave")
        try:
            ow.registry.require_device("cuda")
        except ow.DeviceError as error:
            parser.exit(2, f"error: {error}\n")
        passed = run_checks(given.only, 0.6 * (deadline - time.monotonic()))
        engines = ["opweave", *(name for name, peer in _PEERS.items() if importlib.util.find_spec(peer))]
        command = [sys.executable, "-m", "benchmarks", "--device", "cuda", "--peer-python", sys.executable]
        command += ["--engines", ",".join(engines), "--rounds", "1", "--seconds", "0.5", *options]
        try:
            return (
                subprocess.run(command, timeout=deadline - time.monotonic(), check=False).returncode
                or not passed
            )
        except subprocess.TimeoutExpired:
            print("The benchmarks ran out of time; the log above has the steps that they timed.")
            return 1


if __name__ == "__main__":
    sys.exit(int(main()))
