"""The pieces that every report is made of."""

import platform
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks.peak import cores


def heading(versions: Iterable[str], rounds: int) -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    machine = f"{name[1] if name else platform.machine()}, {cores()} cores"
    return f"{machine}; {', '.join(dict.fromkeys(versions))}; rounds: {rounds}"


def table(header: list[str], rows: list[list[str]]) -> str:
    """Aligned, with the first column to the left and the others to the right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in (header, rule, *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float) -> str:
    """At least three digits. Counts stay whole."""
    return f"{value:.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def verdict(met: bool) -> str:
    return "met" if met else "missed"
