"""Making, reshaping and indexing tensors, under NumPy's names."""

from opweave_array.creation import full, positions, positions_like, zeros_like
from opweave_array.indexing import getitem, take_along_axis
from opweave_array.passing import identity, print, stop_gradient
from opweave_array.patches import extract_windows, windows
from opweave_array.shapes import broadcast_to, matrix_transpose, reshape, transpose

__all__ = [
    "broadcast_to", "extract_windows", "full", "getitem", "identity", "matrix_transpose", "positions",
    "positions_like", "print", "reshape", "stop_gradient", "take_along_axis", "transpose", "windows",
    "zeros_like",
]  # fmt: skip
