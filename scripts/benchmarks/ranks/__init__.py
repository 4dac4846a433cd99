"""How data-parallel training scales over MPI ranks."""
