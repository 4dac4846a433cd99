"""Picks the command of `scripts/benchmark`, and imports only that: each needs other packages."""

import importlib
import sys

_COMMANDS = ("sweep", "overheads", "epochs", "inspector", "onnx", "precision", "pytorch", "ranks", "varying")
_SUITES = ("loops", "science", "ops", "jax")  # one command, which takes the suite as its first argument

if __name__ == "__main__":
    arguments = sys.argv[1:]
    package = "benchmarks"
    if arguments and arguments[0] in _SUITES:
        package += ".suites"
    elif arguments and arguments[0] in _COMMANDS:
        package += f".{arguments.pop(0)}"
    sys.exit(importlib.import_module(f"{package}.command").main(arguments))
