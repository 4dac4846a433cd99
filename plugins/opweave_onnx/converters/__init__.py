"""The converters of ONNX's own ops, a family to a file. An op without one goes by its function body."""

from opweave_onnx.converters import (  # noqa: F401
    activations,
    arithmetic,
    branches,
    convolution,
    creation,
    indexing,
    loops,
    losses,
    normalization,
    pooling,
    products,
    quantizing,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    softmax,
    spectra,
)
