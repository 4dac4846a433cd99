"""The ops that only JAX's primitives need. None imports JAX, so a saved graph loads without it."""

from opweave_jax.ops import bits, blocks, factors, kinks, lapack, sampling, scans

__all__ = ["bits", "blocks", "factors", "kinks", "lapack", "sampling", "scans"]
