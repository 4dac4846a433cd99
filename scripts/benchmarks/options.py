"""The options that every command takes, and the schedule that they make."""

import json
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path

import environment
from benchmarks import sizes
from benchmarks.engines import IMPORTED, OLD_JAX, OURS
from benchmarks.rounds import Schedule


def add_shared(parser: ArgumentParser, seconds: float | None) -> None:
    add = parser.add_argument
    add("--rounds", type=int, default=3, metavar="N", help="turns for each engine (default: %(default)s)")
    if seconds is not None:
        add(
            "--seconds",
            type=float,
            default=seconds,
            metavar="S",
            help=f"for each timing (default: {seconds})",
        )
    add("--peer-python", metavar="PATH", help="an interpreter that has the peers (default: make .venv-peers)")
    add("--json", type=Path, metavar="FILE", help="also write every measurement there")


def add_sizes(parser: ArgumentParser, example: str) -> None:
    add = parser.add_argument
    add("--sizes", type=Path, metavar="FILE", help=f"other sizes as JSON, such as {example}")
    add("--random-sizes", type=int, metavar="SEED", help="draw the sizes at random")


def given_sizes(parser: ArgumentParser, options: Namespace, standard: sizes.Sizes) -> sizes.Sizes:
    """Those in the file of `--sizes`. A bad one ends the program."""
    try:
        return sizes.from_file(options.sizes, standard) if options.sizes else {}
    except (OSError, ValueError) as error:
        parser.error(f"--sizes: {error}")


def chosen(parser: ArgumentParser, role: str, names: Iterable[str], known: Collection[str]) -> list[str]:
    """`names` without repeats. An unknown one ends the program."""
    names = list(dict.fromkeys(names))
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no {role} {unknown[0]!r}; choose from {', '.join(known)}")
    return names


def schedule(parser: ArgumentParser, options: Namespace, engines: list[str], *, cold: bool) -> Schedule:
    """Installs the peers if they are needed and no interpreter was given."""
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.peer_python and not shutil.which(options.peer_python):
        parser.error(f"--peer-python: {options.peer_python} is not a program")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    peer_python = options.peer_python or sys.executable
    if not options.peer_python and set(engines) - {OURS, OLD_JAX, IMPORTED}:
        peer_python = str(environment.prepare(".venv-peers", ["peers"], with_opweave=False))
    importing_python = options.peer_python or sys.executable
    if not options.peer_python and IMPORTED in engines:
        importing_python = str(environment.prepare(".venv-imported", ["libraries"]))
    return Schedule(
        engines,
        options.rounds,
        getattr(options, "seconds", 0),
        peer_python,
        cold,
        getattr(options, "device", "cpu"),
        _old_jax_python(parser, options) if OLD_JAX in engines else sys.executable,
        importing_python,
    )


def _old_jax_python(parser: ArgumentParser, options: Namespace) -> str:
    if options.old_jax_python:
        if not shutil.which(options.old_jax_python):
            parser.error(f"--old-jax-python: {options.old_jax_python} is not a program")
        return options.old_jax_python
    if sys.version_info >= (3, 13):
        parser.error(
            f"JAX 0.4.31 needs Python 3.12 or older: pass --old-jax-python, or --engines without {OLD_JAX}"
        )
    return str(environment.prepare(".venv-old-jax", ["old-jax"], with_opweave=False))


def write_json(options: Namespace, **contents: object) -> None:
    if options.json:
        options.json.write_text(json.dumps(contents, default=asdict, indent=1))
