"""The CPU: vector code for loop nests, run from a native tape by a pool of threads.

passes/    arranges contractions and scatters for this processor, before they are lowered
schedule/  cuts nests into jobs, chains those into sweeps and phases, and places their buffers
codegen/   writes each job's kernel
regions/   writes the kernels of loops and branches
llvm/      the building blocks of LLVM IR, and the way from there to machine code
runtime/   the tape's records, the native code that walks them, and the workers
"""

from opweave_cpu.building import Cpu
from opweave_cpu.runtime.pool import OpenMpThreads

__all__ = ["OpenMpThreads", "device"]

device = Cpu()
