"""Picks the command of `scripts/benchmark`."""

import sys

from benchmarks import command
from benchmarks.epochs import command as epochs
from benchmarks.inspector import command as inspector
from benchmarks.overheads import command as overheads
from benchmarks.sweep import command as sweep

_COMMANDS = {
    "sweep": sweep.main,
    "overheads": overheads.main,
    "epochs": epochs.main,
    "inspector": inspector.main,
}

if __name__ == "__main__":
    arguments = sys.argv[1:]
    main = _COMMANDS[arguments.pop(0)] if arguments and arguments[0] in _COMMANDS else command.main
    sys.exit(main(arguments))
