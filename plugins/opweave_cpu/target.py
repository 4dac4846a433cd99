"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from opweave.backend import MODES, smallest, threshold


class _Level(NamedTuple):
    """What plans assume of a family of processors."""

    vector_bytes: int
    registers: int
    cheap_masks: bool
    feature: str  # that a host of this level has
    cpu: str  # LLVM's name for the least such host


_LEVELS = {
    "avx512": _Level(64, 32, True, "avx512vl", "x86-64-v4"),
    "avx2": _Level(32, 16, False, "avx2", "x86-64-v3"),
    "sse4": _Level(16, 16, False, "sse4.2", "x86-64-v2"),
    "neon": _Level(16, 32, False, "neon", "generic"),
}


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cheap_masks: bool  # masked loads and stores cost no more than plain ones
    x86: bool
    pairs: bool  # one instruction multiplies pairs of bfloat16 and adds them to a float32

    @property
    def threaded(self) -> int:
        """Cycles of work at which a second thread pays for the data that must move to it."""
        return threshold(24_000 if self.vector_bytes == 64 else 48_000, small=48)


@functools.cache
def target() -> Target:
    """Return the host, or the level that `OPWEAVE_CPU` names.

    A level that the host lacks is still planned for: LLVM expresses its vectors in the host's instructions.
    """
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    flags, x86 = features.flatten(), bool(features.get("sse2"))
    if name := os.environ.get("OPWEAVE_CPU"):
        if name not in _LEVELS:
            raise ValueError(f"OPWEAVE_CPU must be one of {', '.join(_LEVELS)}, not {name!r}")
        level = _LEVELS[name]
        if features.get(level.feature):
            cpu, flags = level.cpu, ""
    else:
        least = _LEVELS["sse4" if x86 else "neon"]
        level = next((level for level in _LEVELS.values() if features.get(level.feature)), least)
    pairs = "+avx512bf16" in flags.split(",") and level is _LEVELS["avx512"]
    return Target(cpu, flags, level.vector_bytes, level.registers, level.cheap_masks, x86, pairs)


@functools.cache
def cache_bytes() -> int:
    """Return the second-level cache of one core."""
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    found = int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else 1 << 20
    return threshold(found, small=2 << 10)


@functools.cache
def machine_cpus() -> int:
    """Work is cut by this and by shapes, never by how many threads run, so that results keep their bits."""
    return MODES.cpus or os.cpu_count() or 1


def partial_tasks(extent: int) -> int:
    """Return how many tasks share a sum over an axis, each with a partial result."""
    return min(2 * machine_cpus(), smallest(extent))


def region_tasks() -> int:
    """Return how many tasks at most share the steps of a loop, each with scratch of its own."""
    return 4 * machine_cpus()


@functools.cache
def thread_count() -> int:
    wanted = os.environ.get("OPWEAVE_THREADS")
    if not wanted:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine_cpus()
    if not wanted.isdecimal() or not 1 <= int(wanted) <= 1024:
        raise ValueError(f"OPWEAVE_THREADS must be a number from 1 to 1024, not {wanted!r}")
    return int(wanted)
