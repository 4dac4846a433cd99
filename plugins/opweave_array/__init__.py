"""Making, reshaping and indexing tensors, under NumPy's names."""

from opweave_array.creation import (
    arange,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    positions,
    positions_like,
    zeros,
    zeros_like,
)
from opweave_array.indexing import getitem, take_along_axis
from opweave_array.joining import concat, concatenate, stack
from opweave_array.measures import ndim, shape, size
from opweave_array.passing import identity, print, stop_gradient
from opweave_array.patches import extract_windows, windows
from opweave_array.shapes import (
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    ravel,
    reshape,
    squeeze,
    swapaxes,
    transpose,
)

__all__ = [
    "arange", "broadcast_arrays", "broadcast_to", "concat", "concatenate", "expand_dims", "extract_windows",
    "full", "full_like", "getitem", "identity", "linspace", "matrix_transpose", "meshgrid", "moveaxis",
    "ndim", "ones", "ones_like", "permute_dims", "positions", "positions_like", "print", "ravel", "reshape",
    "shape", "size", "squeeze", "stack", "stop_gradient", "swapaxes", "take_along_axis", "transpose",
    "windows", "zeros", "zeros_like",
]  # fmt: skip
