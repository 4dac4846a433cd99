"""Functions of arrays in the manner of JAX, as thin layers on graphs."""
