"""Authors' scalar functions and kernels, typed and compiled by Numba, for any device."""
