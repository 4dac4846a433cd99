"""Picks the command of `scripts/benchmark`, and imports only that: each needs other packages."""

import importlib
import sys

_COMMANDS = ("sweep", "overheads", "epochs", "inspector", "onnx", "ranks")

if __name__ == "__main__":
    arguments = sys.argv[1:]
    package = f"benchmarks.{arguments.pop(0)}" if arguments and arguments[0] in _COMMANDS else "benchmarks"
    sys.exit(importlib.import_module(f"{package}.command").main(arguments))
