"""Caches the runtime and a workload's scalar code, but none of its kernels.

    python -m benchmarks.suites.priming ENGINE WORKLOAD SIZE...

That is the cache of someone who has used opweave before, and now runs a new program.
"""

import sys
from types import SimpleNamespace
from unittest import mock

from benchmarks.suites import engines
from benchmarks.suites.catalogue import WORKLOADS
from opweave.scalar import cache
from opweave_cpu.llvm import machine
from opweave_cpu.runtime import interrupts, native


def prime(engine: str, workload: str, sizes: list[int]) -> None:
    call = engines.load(engine).prepared(WORKLOADS[workload].problem(sizes))
    for runtime in (native.run_tape, native.serve, native.body_runner_address, interrupts.poller_address):
        runtime()  # it is the same for every program
    # All machine code reaches the cache through `machine`, and scalar code does not.
    read_only = SimpleNamespace(digest=cache.digest, read=cache.read, write=lambda key, code: None)
    with mock.patch.object(machine, "cache", read_only):
        call()


if __name__ == "__main__":
    prime(sys.argv[1], sys.argv[2], list(map(int, sys.argv[3:])))
