"""Converters for JAX's first-order primitives, one family to a file. Importing a file fills the table."""

from opweave_jax.primitives import (  # noqa: F401
    arithmetic,
    comparisons,
    conversions,
    convolution,
    fourier,
    indexing,
    integers,
    linear_algebra,
    products,
    random,
    reductions,
    shapes,
    sorting,
    special,
    windows,
)
