"""How many branches of the CPU's planning and code generation the fuzzer takes."""

from __future__ import annotations

import json
from pathlib import Path

import coverage

import opweave
import opweave_cpu

_CORE, _CPU = (Path(str(package.__file__)).parent for package in (opweave, opweave_cpu))
# Left out is what no graph's shapes bear on: the machine, loading code, and the Python around a call.
_LEFT_OUT = "elf libcalls machine poison pool printer results scalar_reader tape target verifier".split()
FILES = [
    str(path)
    for folder in (_CORE / "ir", _CORE / "compiler", _CORE / "control", _CPU)
    for path in sorted(folder.rglob("*.py"))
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
