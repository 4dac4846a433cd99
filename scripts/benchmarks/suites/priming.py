"""Caches the scalar code of a workload's ops, and none of its kernels: `python -m ... WORKLOAD SIZE...`.

That is the cache of someone who has used opweave before, and now runs a new program.
"""

import sys
from types import SimpleNamespace
from unittest import mock

from benchmarks.engines import OURS
from benchmarks.suites import engines
from benchmarks.suites.catalogue import WORKLOADS
from opweave.scalar import cache
from opweave_cpu.llvm import machine


def prime(workload: str, sizes: list[int]) -> None:
    call = engines.load(OURS).value_and_gradient(WORKLOADS[workload].problem(sizes))
    # All machine code reaches the cache through `machine`, and scalar code does not.
    read_only = SimpleNamespace(digest=cache.digest, read=cache.read, write=lambda key, code: None)
    with mock.patch.object(machine, "cache", read_only):
        call()


if __name__ == "__main__":
    prime(sys.argv[1], list(map(int, sys.argv[2:])))
