"""Making, reshaping and indexing tensors, under NumPy's names. `ow.array([1., 2.])` makes a tensor."""

import sys
from math import e, inf, nan, pi
from types import ModuleType

from opweave_array import converting, dispatch, inspection  # noqa: F401 (the core calls into these)
from opweave_array.blocks import batch_to_space, depth_to_space, space_to_batch, space_to_depth
from opweave_array.checks import check_numerics, required
from opweave_array.converting import asarray, copy, from_dlpack
from opweave_array.creation import (
    arange,
    empty,
    empty_like,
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
from opweave_array.data_types import (
    bfloat16,
    bool,
    bool_,
    can_cast,
    complex64,
    complex128,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    result_type,
    uint8,
    uint16,
    uint32,
    uint64,
)
from opweave_array.diagonals import (
    band_part,
    diag,
    diag_embed,
    diagonal,
    eye,
    identity,
    set_diagonal,
    trace,
    tril,
    triu,
)
from opweave_array.gathering import (
    dynamic_stitch,
    gather,
    gather_nd,
    invert_permutation,
    one_hot,
    put_along_axis,
    scatter_add,
    scatter_nd,
    scatter_nd_add,
    scatter_set,
    segment_sum,
    take,
    take_along_axis,
)
from opweave_array.indexing import getitem
from opweave_array.joining import (
    array_split,
    concat,
    concat_offsets,
    concatenate,
    hstack,
    split,
    split_with_sizes,
    stack,
    unstack,
    vstack,
)
from opweave_array.measures import ndim, shape, size
from opweave_array.offsets import dynamic_slice, dynamic_update_slice
from opweave_array.padding import pad, pad_gradient
from opweave_array.passing import prevent_gradient, print, stop_gradient
from opweave_array.patches import Window as Window  # this and `window_view` are for the built-in plugins
from opweave_array.patches import extract_patches, extract_windows, sliding_window_view, windows
from opweave_array.patches import window_view as window_view
from opweave_array.quantizing import quantize_and_dequantize
from opweave_array.rearranging import flip, repeat, reverse_sequence, roll, tile
from opweave_array.searching import broadcast_gradient_axes, flatnonzero, isin, nonzero, setdiff1d
from opweave_array.sequences import edit_distance
from opweave_array.sets import unique, unique_all, unique_counts, unique_inverse, unique_values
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
from opweave_array.updating import index_add, index_set

newaxis = None

__all__ = [
    "arange",
    "array_split",
    "asarray",
    "band_part",
    "batch_to_space",
    "bfloat16",
    "bool",
    "bool_",
    "broadcast_arrays",
    "broadcast_gradient_axes",
    "broadcast_to",
    "can_cast",
    "check_numerics",
    "complex64",
    "complex128",
    "concat",
    "concat_offsets",
    "concatenate",
    "copy",
    "depth_to_space",
    "diag",
    "diag_embed",
    "diagonal",
    "dynamic_slice",
    "dynamic_stitch",
    "dynamic_update_slice",
    "e",
    "edit_distance",
    "empty",
    "empty_like",
    "expand_dims",
    "extract_patches",
    "extract_windows",
    "eye",
    "finfo",
    "flatnonzero",
    "flip",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
    "gather",
    "gather_nd",
    "getitem",
    "hstack",
    "identity",
    "iinfo",
    "index_add",
    "index_set",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "invert_permutation",
    "isdtype",
    "isin",
    "linspace",
    "matrix_transpose",
    "meshgrid",
    "moveaxis",
    "nan",
    "ndim",
    "newaxis",
    "nonzero",
    "one_hot",
    "ones",
    "ones_like",
    "pad",
    "pad_gradient",
    "permute_dims",
    "pi",
    "positions",
    "positions_like",
    "prevent_gradient",
    "print",
    "put_along_axis",
    "quantize_and_dequantize",
    "ravel",
    "repeat",
    "required",
    "reshape",
    "result_type",
    "reverse_sequence",
    "roll",
    "scatter_add",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_set",
    "segment_sum",
    "set_diagonal",
    "setdiff1d",
    "shape",
    "size",
    "sliding_window_view",
    "space_to_batch",
    "space_to_depth",
    "split",
    "split_with_sizes",
    "squeeze",
    "stack",
    "stop_gradient",
    "swapaxes",
    "take",
    "take_along_axis",
    "tile",
    "trace",
    "transpose",
    "tril",
    "triu",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "vstack",
    "windows",
    "zeros",
    "zeros_like",
]  # fmt: skip


class _CallableModule(ModuleType):
    """`ow.array` is this plugin, and also NumPy's function of that name."""

    __call__ = staticmethod(converting.array)


sys.modules[__name__].__class__ = _CallableModule
