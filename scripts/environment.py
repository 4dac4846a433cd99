"""Makes a virtual environment in the checkout and installs what pyproject.toml asks for.

    environment.py FOLDER [GROUP ...]

It reads dependency groups itself, because pip does so only from version 25.1, and it does nothing if
pyproject.toml has not changed since the last time. Only the standard library may be imported here.
"""

import argparse
import hashlib
import subprocess
import sys
from pathlib import Path
from typing import Any

if sys.version_info < (3, 11):  # noqa: UP036 (the one file that an older Python may meet)
    sys.exit(f"opweave needs Python 3.11 or newer, not {sys.version.split()[0]}: set PYTHON to one")

import tomllib

ROOT = Path(__file__).resolve().parent.parent


def prepare(folder: str, groups: list[str], *, with_opweave: bool = True) -> Path:
    """The interpreter of an environment that holds `groups` and, in editable form, opweave."""
    home, project = ROOT / folder, (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    python = home / "bin" / "python"
    if not python.exists():
        _run(f"Making {folder}", sys.executable, "-m", "venv", "--clear", str(home))
    if not (home / "bin" / "pip").exists():  # uv leaves it out, and so does a run that was interrupted
        _run(f"Installing pip in {folder}", str(python), "-m", "ensurepip", "--default-pip")
    table = tomllib.loads(project)["dependency-groups"]
    wanted = {group: requirements(table, group) for group in groups}
    if with_opweave:
        wanted = {"opweave": ["--editable", str(ROOT)], **wanted}

    digest = hashlib.sha256(f"{ROOT}\n{project}".encode()).hexdigest()
    stamps = {name: home / f"installed-{name}.sha256" for name in wanted}
    stale = [name for name, stamp in stamps.items() if not stamp.exists() or stamp.read_text() != digest]
    if stale:
        pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        _run(f"Installing {', '.join(stale)} in {folder}", *pip, *(a for name in stale for a in wanted[name]))
        for name in stale:
            stamps[name].write_text(digest)
    return python


def requirements(table: dict[str, list[Any]], group: str) -> list[str]:
    """A dependency group's requirements, with those of the groups that it includes."""
    found: list[str] = []
    for item in table[group]:
        found += [item] if isinstance(item, str) else requirements(table, item["include-group"])
    return found


def _run(purpose: str, *command: str) -> None:
    print(f"{purpose} ...", file=sys.stderr, flush=True)
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"{purpose} failed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make a virtual environment in the checkout.")
    parser.add_argument("folder")
    parser.add_argument("groups", nargs="*", help="dependency groups of pyproject.toml")
    options = parser.parse_args()
    prepare(options.folder, options.groups)
