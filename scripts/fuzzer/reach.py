"""How many branches of the CPU's planning and code generation the fuzzer takes."""

from __future__ import annotations

import json
from pathlib import Path

import coverage

import opweave

_CORE = Path(opweave.__file__).parent
# Left out is what no graph's shapes bear on: the machine, the caches, and Numba's work on a scalar function.
_LEFT_OUT = """cache intrinsics listing machine narrowing numba_bridge poison pool reads results retype
    signatures tape target""".split()
FILES = [
    str(path)
    for pattern in ("compiler/*.py", "cpu/*.py", "kinds/collisions.py")
    for path in sorted(_CORE.glob(pattern))
    if path.stem not in _LEFT_OUT
]


def launcher(folder: str) -> list[str]:
    options = ["--branch", "--parallel-mode", f"--data-file={folder}/data", f"--include={','.join(FILES)}"]
    return ["-m", "coverage", "run", *options]


def report(folder: str) -> str:
    data = coverage.Coverage(f"{folder}/data", branch=True)
    data.combine([folder])
    data.json_report(FILES, outfile=f"{folder}/report.json")
    found = json.loads(Path(folder, "report.json").read_text(encoding="utf-8"))
    lines = [
        f"{name}: never went from line {', '.join(f'{a} to {b}' for a, b in file['missing_branches'])}"
        for name, file in found["files"].items()
        if file["missing_branches"]
    ]
    taken, count = (found["totals"][key] for key in ("covered_branches", "num_branches"))
    return "\n".join([*lines, f"Took {taken} of {count} branches: {taken / count:.1%}."])
