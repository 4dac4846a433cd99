"""All that a device plugin uses of the compiler, in one public module. docs/devices.md is the guide to it."""

import importlib
from typing import Any

from opweave.compiler import pipeline
from opweave.compiler.attention.blocks import Blocking, attend_in_blocks
from opweave.compiler.batching import Batch, Value
from opweave.compiler.contractions import as_sum, leads
from opweave.compiler.invariance import Changes, Invariance
from opweave.compiler.lanes import lanes_for
from opweave.compiler.long_axis import long_axes_last
from opweave.compiler.memory import Life, lay_out
from opweave.compiler.narrow_rows import narrow_rows_in_lanes
from opweave.compiler.outlining import outline_small_ops
from opweave.compiler.overwriting import shared_memory
from opweave.compiler.precision import as_half
from opweave.compiler.region_passes import hoist_invariants, replace_regions
from opweave.compiler.regions import LoopParts
from opweave.compiler.rewriter import Rewriter
from opweave.compiler.row_groups import Grouping, LoopSizes, group_rows
from opweave.compiler.shifts import inline_shifts
from opweave.compiler.storage import arithmetic_cost
from opweave.compiler.views import seen_through
from opweave.dtypes import (
    BFLOAT16,
    DTYPES,
    FLOAT32,
    computed_as,
    is_bool,
    is_complex,
    is_float,
    is_half,
    is_inexact,
    is_integer,
    kind,
    part_count,
)
from opweave.errors import DeviceError, KernelError
from opweave.execution.device import Context, Device, DeviceArray, Executable, Stage, device_named
from opweave.execution.faults import BadIndex, Fault, NotFinite, Raised
from opweave.execution.kernels import HOST, Kernel, Sample, describe
from opweave.execution.memory import Arena, Mirror, aligned_size
from opweave.forks import no_fork
from opweave.graph import dlpack, indices
from opweave.graph.arrays import ALIGNMENT, aligned_empty
from opweave.graph.bounds import at_most, gcd, kept_apart, larger, largest, smaller, smallest
from opweave.graph.dynamic import current, dynamic_in, hint, is_dynamic, need_values
from opweave.graph.indices import (
    ALWAYS,
    Axis,
    Index,
    IndexCall,
    along,
    axes_of,
    conjuncts,
    offset_along,
    sign_tested,
    unravel,
)
from opweave.graph.leaves import as_tensor
from opweave.graph.memo import cached_property, memoised
from opweave.graph.node_type import bundle
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.variable import MIRRORED, VariableState
from opweave.ir.buffers import Access, Buffer, Constant, Current, Input, Result, Temporary, Update
from opweave.ir.nests import Block, Item, Nest, OpCall, accesses_of, stretches
from opweave.ir.primitives import (
    DOT,
    FINITE,
    GATHER,
    SCATTER,
    barrier,
    filled,
    gather,
    reshaped,
    scatter,
    view_over,
)
from opweave.ir.printer import listing
from opweave.ir.program import Program
from opweave.ir.regions import Body, Loop, bodies_of, is_region, nested_nodes, with_bodies
from opweave.ir.steps import (
    Apply,
    Cast,
    CheckFinite,
    Contract,
    IndexCheck,
    IndexValue,
    Literal,
    Load,
    Pack,
    Reduce,
    Scalar,
    Scan,
    Select,
    Step,
    StepList,
    Store,
    StorePartial,
    addition,
)
from opweave.ir.verifier import VerifyError, verify
from opweave.kinds.arguments import regroup
from opweave.modes import MODES, threshold
from opweave.registry import core_ops
from opweave.scalar import cache
from opweave.scalar.definitions import calls_c, definition_of, helpers_of, instructions_in
from opweave.scalar.functions import Array, Bound, Compiled, ScalarFunctions, dtypes_of
from opweave.scalar.optimiser import new_machine, optimised
from opweave.scalar.reads import fingerprint

__all__ = [
    "ALIGNMENT",
    "ALWAYS",
    "BFLOAT16",
    "DOT",
    "DTYPES",
    "FINITE",
    "FLOAT32",
    "GATHER",
    "HOST",
    "MIRRORED",
    "MODES",
    "SCATTER",
    "Access",
    "Apply",
    "Arena",
    "Array",
    "Axis",
    "BadIndex",
    "Batch",
    "Block",
    "Blocking",
    "Body",
    "Bound",
    "Buffer",
    "Cast",
    "Changes",
    "CheckFinite",
    "Compiled",
    "Constant",
    "Context",
    "Contract",
    "Current",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Executable",
    "Fault",
    "Grouping",
    "Index",
    "IndexCall",
    "IndexCheck",
    "IndexValue",
    "Input",
    "Invariance",
    "Item",
    "Kernel",
    "KernelError",
    "Life",
    "Literal",
    "Load",
    "Loop",
    "LoopParts",
    "LoopSizes",
    "Mirror",
    "Nest",
    "NotFinite",
    "OpCall",
    "Pack",
    "Program",
    "Raised",
    "Reduce",
    "Result",
    "Rewriter",
    "Sample",
    "Scalar",
    "ScalarFunctions",
    "Scan",
    "Select",
    "Spec",
    "Stage",
    "Step",
    "StepList",
    "Store",
    "StorePartial",
    "Temporary",
    "Tensor",
    "Update",
    "Value",
    "VariableState",
    "VerifyError",
    "accesses_of",
    "addition",
    "aligned_empty",
    "aligned_size",
    "along",
    "arithmetic_cost",
    "as_half",
    "as_sum",
    "as_tensor",
    "at_most",
    "attend_in_blocks",
    "axes_of",
    "barrier",
    "bodies_of",
    "bundle",
    "cache",
    "cached_property",
    "calls_c",
    "computed_as",
    "conjuncts",
    "core_ops",
    "current",
    "definition_of",
    "describe",
    "device_named",
    "dlpack",
    "dtypes_of",
    "dynamic_in",
    "filled",
    "fingerprint",
    "gather",
    "gcd",
    "group_rows",
    "helpers_of",
    "hint",
    "hoist_invariants",
    "indices",
    "inline_shifts",
    "instructions_in",
    "is_bool",
    "is_complex",
    "is_dynamic",
    "is_float",
    "is_half",
    "is_inexact",
    "is_integer",
    "is_region",
    "kept_apart",
    "kind",
    "lanes_for",
    "larger",
    "largest",
    "lay_out",
    "leads",
    "listing",
    "long_axes_last",
    "memoised",
    "narrow_rows_in_lanes",
    "need_values",
    "nested_nodes",
    "new_machine",
    "no_fork",
    "numba_bridge",
    "offset_along",
    "optimised",
    "outline_small_ops",
    "part_count",
    "pipeline",
    "regroup",
    "replace_regions",
    "reshaped",
    "retype",
    "scatter",
    "seen_through",
    "shared_memory",
    "sign_tested",
    "smaller",
    "smallest",
    "stretches",
    "threshold",
    "unravel",
    "verify",
    "view_over",
    "with_bodies",
]  # fmt: skip


def retype() -> Any:
    """Return the module that types a function's literals. It imports Numba, so ask only to compile."""
    return importlib.import_module("opweave.scalar.retype")


def numba_bridge() -> Any:
    """Return the module that has Numba compile a function to LLVM IR. It imports Numba too."""
    return importlib.import_module("opweave.scalar.numba_bridge")
