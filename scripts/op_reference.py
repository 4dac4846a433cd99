"""Writes docs/ops.md from the installed plugins. Run it with the Python that has opweave."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import opweave as ow
from opweave import registry

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
PLUGINS = ("math", "array", "routines", "linalg", "fft", "special", "nn", "tf")
INTRODUCTION = """\
# Ops

Every public op and function of the built-in plugins. Those of `math`, `array` and `routines` also stand
directly under `ow`, as in `ow.sum`. The [kind](declaring-ops.md) says how an op is declared; a *function* is
plain Python that calls ops. `help(ow.nn.conv2d)` gives a full description, and `opweave ops` lists the inner
ops too.

A function with NumPy's or SciPy's name does what theirs does, or raises. It takes only the arguments listed.
[NumPy code on opweave](numpy.md) says what differs.

`.venv/bin/python scripts/op_reference.py` writes this page from the docstrings.
"""


def _is_dtype(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic)


def public(module: ModuleType, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The module's ops and functions by name, and then those of namespaces in it, such as `random`."""
    values = {name: getattr(module, name) for name in sorted(module.__all__)}
    yield from (
        (prefix + name, value) for name, value in values.items() if callable(value) and not _is_dtype(value)
    )
    for name, value in values.items():
        if isinstance(value, ModuleType):
            yield from public(value, f"{prefix}{name}.")


def summary(value: Any) -> str:
    """The docstring's first paragraph, on one line."""
    return " ".join(inspect.cleandoc(value.__doc__ or "").split("\n\n")[0].split())


def _default(value: Any) -> str:
    if isinstance(value, type | np.dtype):
        return f'"{np.dtype(value).name}"'
    return repr(value).replace("'", '"')


def _parameters(value: Any) -> Iterator[str]:
    if isinstance(value, ow.Op):  # whose attributes may be given by position too
        defaults = value.parameters.defaults
        yield from (f"{n}={_default(defaults[n])}" if n in defaults else n for n in value.parameters.names)
        keywords = ("dtype",) * (value.kind == "reduction") + value.variant_keywords
        yield from ("*", *(f"{name}=None" for name in keywords)) if keywords else ()
        return
    starred = False
    for p in inspect.signature(value).parameters.values():
        if p.kind == p.KEYWORD_ONLY and not starred:
            yield "*"
        starred |= p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)
        stars = "*" if p.kind == p.VAR_POSITIONAL else "**" if p.kind == p.VAR_KEYWORD else ""
        yield stars + p.name + ("" if p.default is p.empty else f"={_default(p.default)}")


def _escaped(text: str) -> str:
    """Text for a table cell, in which formulas must not turn into emphasis or further cells."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"(?<! )\*|\*(?! )|<(?=\w)", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts).replace("|", r"\|")


def page() -> str:
    lines = [INTRODUCTION]
    for plugin in PLUGINS:
        module = registry.load(registry.PLUGINS, plugin)
        lines += [f"## ow.{plugin}\n", f"{summary(module)}\n", "| Call | Kind | Result |", "|---|---|---|"]
        for name, value in public(module):
            call = f"`{name}({', '.join(_parameters(value))})`"
            kind = value.kind if isinstance(value, ow.Op) else "function"
            lines.append(f"| {_escaped(call)} | {kind} | {_escaped(summary(value))} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
