"""NVIDIA GPUs, through `numba.cuda`: loop nests are printed as Python kernels and launched on one stream."""

from opweave_cuda.gpu import Cuda

device = Cuda()
