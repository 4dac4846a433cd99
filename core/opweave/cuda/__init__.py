"""The CUDA device: fused groups printed as `numba.cuda` kernels."""
