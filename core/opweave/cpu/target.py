"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

# OPWEAVE_CPU: the LLVM processor that stands for each level, and a feature that the host must have for it
_LEVELS = {
    "avx512": ("x86-64-v4", "avx512vl"),
    "avx2": ("x86-64-v3", "avx2"),
    "sse4": ("x86-64-v2", "sse4.2"),
}


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cheap_masks: bool  # masked loads and stores cost no more than plain ones
    x86: bool

    @property
    def threaded(self) -> int:
        """Cycles of work at which a second thread pays for the data that must move to it."""
        return 24_000 if self.vector_bytes == 64 else 48_000


@functools.cache
def target() -> Target:
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    has = {name for name, present in features.items() if present}
    flags, x86 = features.flatten(), "sse2" in has
    if level := os.environ.get("OPWEAVE_CPU"):
        if level not in _LEVELS or _LEVELS[level][1] not in has:
            usable = ", ".join(name for name, (_, needs) in _LEVELS.items() if needs in has) or "none"
            raise ValueError(f"OPWEAVE_CPU={level} cannot run on this processor (it can run: {usable})")
        cpu, flags, has = _LEVELS[level][0], "", {_LEVELS[level][1]}
    if "avx512vl" in has:
        return Target(cpu, flags, 64, 32, cheap_masks=True, x86=x86)
    return Target(cpu, flags, 32 if "avx2" in has else 16, 16 if x86 else 32, cheap_masks=False, x86=x86)


@functools.cache
def cache_bytes() -> int:
    """The second-level cache of one core."""
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    return int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else 1 << 20


@functools.cache
def machine_cpus() -> int:
    """Work is cut by this and by shapes, never by how many threads run, so that results keep their bits."""
    return os.cpu_count() or 1


def partial_tasks(extent: int) -> int:
    """How many tasks share a sum over an axis, each with a partial result."""
    return min(2 * machine_cpus(), extent)


@functools.cache
def thread_count() -> int:
    wanted = os.environ.get("OPWEAVE_THREADS")
    if not wanted:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine_cpus()
    if not wanted.isdecimal() or not 1 <= int(wanted) <= 1024:
        raise ValueError(f"OPWEAVE_THREADS must be a number from 1 to 1024, not {wanted!r}")
    return int(wanted)
