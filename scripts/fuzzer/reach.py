"""How many branches of the CPU's planning and code generation the fuzzer takes."""

from __future__ import annotations

import json
from pathlib import Path

import coverage

import opweave

_CORE = Path(opweave.__file__).parent
# From a rewritten program to LLVM IR and the tape's records. The runtime, the caches and the compilation of
# scalar functions do not depend on a graph's shapes, and have tests of their own.
_MEASURED = {
    "compiler": "axes fuse lower memory nest pieces products scatters sparse stacking storage views",
    "cpu": """calls code device jobs kernel linking lookahead loops numbers operands placement points
        positions registers scatters steady strides sweeps tiles writing""",
}
FILES = [str(_CORE / folder / f"{name}.py") for folder, names in _MEASURED.items() for name in names.split()]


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
