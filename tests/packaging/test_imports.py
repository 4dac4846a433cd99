"""Imports run one way, and the built-in plugins use only what a third party's may."""

import ast
from pathlib import Path

import pytest

import opweave as ow

ROOT = Path(__file__).parents[2]
# Each may import those before it.
LAYERS = """errors modes registry graph kinds autodiff compiler numerics execution cpu cuda transforms files
    checker cli""".split()
OUTSIDE = sorted(path.parent for path in ROOT.glob("*/opweave_*/__init__.py"))


def nodes(folder):
    files = [*folder.rglob("*.py")] or [folder.with_suffix(".py")]
    return [node for path in files for node in ast.walk(ast.parse(path.read_text("utf-8")))]


def imported(folder):
    found = {alias.name for node in nodes(folder) if isinstance(node, ast.Import) for alias in node.names}
    return found | {
        f"{n.module}.{alias.name}"
        for n in nodes(folder)
        if isinstance(n, ast.ImportFrom)
        for alias in n.names
    }


@pytest.mark.parametrize("layer", LAYERS)
def test_the_core_imports_only_what_lies_below(layer):
    names = imported(ROOT / "core" / "opweave" / layer)
    later = {f"opweave.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]}
    assert not {
        name for name in names if name.startswith("opweave_") or ".".join(name.split(".")[:2]) in later
    }


@pytest.mark.parametrize("package", OUTSIDE, ids=lambda path: path.name)
def test_a_plugin_uses_only_public_names(package):
    used = {name.removeprefix("opweave.") for name in imported(package) if name.startswith("opweave.")}
    assert used <= {*ow.__all__}
    attributes = (
        n.attr for n in nodes(package) if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "ow"
    )
    assert not set(attributes) & ({*LAYERS} - {*ow.__all__})
