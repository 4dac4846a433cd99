"""`opweave new-plugin`: a package to start from."""

import keyword
import os
import re
import shlex
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from opweave import registry
from opweave.cli.terminal import console, fail

_FILES = {
    "pyproject.toml": "project.txt",
    "README.md": "readme.txt",
    "src/${name}_ops/__init__.py": "ops.txt",
    "tests/test_ops.py": "tests.txt",
}


def new_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its ops will stand under ow.NAME.")],
    folder: Annotated[Path | None, typer.Option(help="Where to write it.", show_default="NAME")] = None,
) -> None:
    """Write a package with one op, a test and its entry point."""
    folder, name = Path(os.path.expanduser(folder or name)), name.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or keyword.iskeyword(name):
        fail(f"{name!r} cannot follow `ow.`: use letters, digits and _, and start with a letter", status=2)
    if holder := registry.holder_of(name):
        fail(f"ow.{name} already belongs to {holder}", status=2)
    words = {"name": name, "distribution": f"{name}_ops".replace("_", "-").lower(), "api": registry.API}
    try:
        if folder.exists() and any(folder.iterdir()):
            fail(f"{folder} is not empty", status=2)
        for path, template in _FILES.items():
            target = folder / Template(path).substitute(words)
            target.parent.mkdir(parents=True, exist_ok=True)
            text = files(__package__).joinpath("scaffold", template).read_text("utf-8")
            target.write_text(Template(text).substitute(words), "utf-8")
    except OSError as error:
        fail(f"cannot write {folder}: {error.strerror}")
    next_steps = f"  pip install -e {shlex.quote(str(folder.absolute()))}\n  opweave check {name}"
    console().print(f"Wrote {folder}. To install and check ow.{name}.mish:\n{next_steps}", soft_wrap=True)
