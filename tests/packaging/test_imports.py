"""Imports run one way, and the built-in plugins use only what a third party's may."""

import ast
from pathlib import Path

import pytest

import opweave as ow
from opweave import backend

ROOT = Path(__file__).parents[2]
# Each may import those before it.
LAYERS = """errors modes registry dtypes vectors trees locks forks graph randomness ir kinds autodiff
    compiler control scalar numerics execution backend transforms derivation files bridging checker
    cli""".split()
DEVICES = ["opweave_cpu", "opweave_cuda", "example_device"]
OUTSIDE = sorted(
    path.parent for path in ROOT.glob("*/opweave_*/__init__.py") if path.parent.name not in DEVICES
)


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


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_gets_the_compiler_through_one_module_and_no_other_device(device):
    ours = {name for name in imported(ROOT / "plugins" / device) if name.startswith("opweave")}
    public = {"opweave", "opweave.backend", *(f"opweave.backend.{name}" for name in backend.__all__)}
    assert {name for name in ours - public if name.split(".")[0] != device} == set()


def test_the_core_does_not_name_cuda():
    files = [path for path in (ROOT / "core").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert [path for path in files if "cuda" in path.read_text("utf-8").lower()] == []


def test_only_one_module_asks_whether_a_dtype_is_a_float():
    def asks(node):
        texts = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        return ".kind" in ast.unparse(node.left) and any(set(t) <= set("biufc") and "f" in t for t in texts)

    folders = [ROOT / "core" / "opweave", *(path.parent for path in ROOT.glob("*/opweave_*/__init__.py"))]
    found = [
        ast.unparse(n) for folder in folders for n in nodes(folder) if isinstance(n, ast.Compare) and asks(n)
    ]
    assert found == ["dtype.kind == 'f'"]
