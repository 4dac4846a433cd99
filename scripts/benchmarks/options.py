"""The options that every command takes, and the schedule that they make."""

import json
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path

import environment
from benchmarks.engines import OURS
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
    if not options.peer_python and engines != [OURS]:
        peer_python = str(environment.prepare(".venv-peers", ["peers"], with_opweave=False))
    return Schedule(
        engines,
        options.rounds,
        getattr(options, "seconds", 0),
        peer_python,
        cold,
        getattr(options, "device", "cpu"),
    )


def write_json(options: Namespace, **contents: object) -> None:
    if options.json:
        options.json.write_text(json.dumps(contents, default=asdict, indent=1))
