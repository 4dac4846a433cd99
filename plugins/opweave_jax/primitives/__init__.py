"""Converters for JAX's first-order primitives, one family to a file. Importing a file fills the table."""

from opweave_jax.primitives import (  # noqa: F401
    arithmetic,
    comparisons,
    conversions,
    indexing,
    integers,
    products,
    reductions,
    shapes,
)
