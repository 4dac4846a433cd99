"""Converters for JAX's first-order primitives, one family to a file. Importing a file fills the table."""
