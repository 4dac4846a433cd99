"""Has opweave's kernels run on PyTorch's own threads, so that no two pools spin on the same cores."""

from __future__ import annotations

import ctypes

import torch

from opweave_cpu import OpenMpThreads


class _SharedThreads(OpenMpThreads):
    def __enter__(self) -> None:
        torch.get_num_threads()  # which hands a new Python thread the number that the user has set
        super().__enter__()


# The loader also looks for a symbol in the libraries that this one needs.
shared_threads = _SharedThreads(ctypes.CDLL(torch._C.__file__))
