"""Write a differentiable op once in Python; get fused native code, gradients of any order, a live graph.

Names that are not defined here come from plugins: `ow.sum` and its kin from the math, array and routines
plugins, and each plugin as a whole under its entry-point name, such as `ow.nn`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from opweave import bridging, dtypes, registry, vectors
from opweave import derivation as _derivation  # noqa: F401 (it gives elementwise ops their gradients)
from opweave.autodiff.cotangents import Masked, routing
from opweave.autodiff.custom import custom_gradient
from opweave.autodiff.forward import tangents
from opweave.autodiff.overrides import override_gradient
from opweave.autodiff.reverse import gradients
from opweave.checker.failure import CheckError
from opweave.checker.verdict import check, op_names
from opweave.compiler.rules import rewrite
from opweave.dtypes import as_dtype
from opweave.errors import (
    DeviceError,
    FeedError,
    FileError,
    GradientError,
    KernelError,
    NoValueError,
    PluginError,
    ShapeError,
    UnknownSizeError,
)
from opweave.execution import demand as _demand  # noqa: F401 (it gives tensors their values)
from opweave.execution.function import Function, compile, evaluate
from opweave.execution.kernels import Kernel, Memory
from opweave.execution.profiling import Timings, on_compile
from opweave.execution.scripts import run_script
from opweave.files.atomic import replacing
from opweave.files.feeds import load_with_feeds
from opweave.files.models import is_model, load, save
from opweave.files.weights import load_weights, save_weights
from opweave.graph import einops_backend as _einops_backend
from opweave.graph.arrays import as_array
from opweave.graph.dynamic import hint as size_hint
from opweave.graph.dynamic import is_dynamic
from opweave.graph.foreign_frames import source_among
from opweave.graph.leaves import as_tensor, as_tensors, constant, default_floats, input
from opweave.graph.sizes import Dim, Size, is_fed, same_size, size_from, size_function
from opweave.graph.source_info import device, gradient_of, scope, source_line
from opweave.graph.spec import Spec, as_size, broadcast_shapes, normalize_axes, normalize_axis
from opweave.graph.state import with_update
from opweave.graph.tensor import ARRAY_API_VERSIONS as _ARRAY_API_VERSIONS
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable
from opweave.ir import primitives
from opweave.ir.collisions import disjoint_terms
from opweave.kinds.arguments import size_of
from opweave.kinds.composite import composite
from opweave.kinds.contraction import contraction
from opweave.kinds.elementwise import elementwise, floating, promoted
from opweave.kinds.foreign import c_array, c_function, cython_function
from opweave.kinds.general import op, share
from opweave.kinds.index_map import index_map
from opweave.kinds.op import Conflict, Op, Sample, published_ops
from opweave.kinds.reduction import reduction
from opweave.kinds.regions import regions_of, within
from opweave.kinds.scalar_math import fma, from_bits, polynomial, scalar_body, to_bits
from opweave.kinds.subscripts import Element, IndexAlgebra, Operand, Subscript, ravel_index
from opweave.numerics.report import NumericsError
from opweave.randomness.draws import random_streams
from opweave.randomness.seeds import RandomStream, host_rng, seed
from opweave.transforms import importing
from opweave.transforms.branches import checkpoint, cond, switch
from opweave.transforms.derivatives import grad, jvp, value_and_grad, vjp
from opweave.transforms.jacobians import hessian, jacfwd, jacobian, jacrev
from opweave.transforms.jit import jit
from opweave.transforms.loops import fori_loop, scan, while_loop
from opweave.transforms.residuals import cut
from opweave.transforms.slices import IndexedSlices
from opweave.transforms.snapshots import Watcher
from opweave.transforms.vmap import vmap
from opweave.trees import register_tree_node, tree_flatten, tree_leaves, tree_map, tree_unflatten

if TYPE_CHECKING:
    import opweave_fft as fft  # noqa: F401
    import opweave_linalg as linalg  # noqa: F401
    import opweave_mpi as mpi  # noqa: F401
    import opweave_nn as nn  # noqa: F401
    import opweave_onnx as onnx  # noqa: F401
    import opweave_special as special  # noqa: F401
    import opweave_tf as tf  # noqa: F401
    import opweave_train as train  # noqa: F401
    from opweave import cli
    from opweave_array import *  # noqa: F403
    from opweave_inspector import inspect  # noqa: F401
    from opweave_jax import from_jax, to_jax  # noqa: F401
    from opweave_math import *  # noqa: F403
    from opweave_routines import *  # noqa: F403
    from opweave_torch import to_torch  # noqa: F401

__all__ = [
    "CheckError",
    "Conflict",
    "DeviceError",
    "Dim",
    "Element",
    "FeedError",
    "FileError",
    "Function",
    "GradientError",
    "IndexAlgebra",
    "IndexedSlices",
    "Kernel",
    "KernelError",
    "Masked",
    "Memory",
    "NoValueError",
    "NumericsError",
    "Op",
    "Operand",
    "PluginError",
    "RandomStream",
    "Sample",
    "ShapeError",
    "Size",
    "Spec",
    "Subscript",
    "Tensor",
    "Timings",
    "UnknownSizeError",
    "Variable",
    "Watcher",
    "as_array",
    "as_dtype",
    "as_size",
    "as_tensor",
    "as_tensors",
    "bridging",
    "broadcast_shapes",
    "c_array",
    "c_function",
    "check",
    "checkpoint",
    "cli",
    "compile",
    "composite",
    "cond",
    "constant",
    "contraction",
    "custom_gradient",
    "cut",
    "cython_function",
    "default_floats",
    "device",
    "disjoint_terms",
    "dtypes",
    "elementwise",
    "evaluate",
    "floating",
    "fma",
    "fori_loop",
    "from_bits",
    "grad",
    "gradient_of",
    "gradients",
    "hessian",
    "host_rng",
    "importing",
    "index_map",
    "input",
    "is_dynamic",
    "is_fed",
    "is_model",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "load",
    "load_weights",
    "load_with_feeds",
    "normalize_axes",
    "normalize_axis",
    "on_compile",
    "op",
    "op_names",
    "override_gradient",
    "polynomial",
    "primitives",
    "promoted",
    "published_ops",
    "random_streams",
    "ravel_index",
    "reduction",
    "regions_of",
    "register_tree_node",
    "registry",
    "replacing",
    "rewrite",
    "routing",
    "run_script",
    "same_size",
    "save",
    "save_weights",
    "scalar_body",
    "scan",
    "scope",
    "seed",
    "share",
    "size_from",
    "size_function",
    "size_hint",
    "size_of",
    "source_among", "source_line",
    "switch",
    "tangents",
    "to_bits",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
    "value_and_grad",
    "vectors",
    "vjp",
    "vmap",
    "walk",
    "while_loop",
    "with_update",
    "within",
]  # fmt: skip


__array_api_version__ = _ARRAY_API_VERSIONS[-1]
_einops_backend.install()


def __array_namespace_info__() -> Any:  # noqa: N807 (the standard's name)
    """Return the array API standard's answers about capabilities, devices and dtypes."""
    return registry.core_ops.NamespaceInfo()


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    # `cli` needs Typer and Rich, which are slow to import.
    globals()[name] = _import_module("opweave.cli") if name == "cli" else registry.public_name(name)
    return globals()[name]


def __dir__() -> list[str]:
    top_level = (name for plugin in registry.TOP_LEVEL for name in __getattr__(plugin).__all__)
    published = (name for group in registry.UNDER_OW for name in registry.entries(group))
    return sorted({*globals(), *__all__, *top_level, *published})
