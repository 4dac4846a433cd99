"""Functions, weights and arrays in files."""
