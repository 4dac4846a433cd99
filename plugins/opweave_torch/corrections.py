"""Keeps PyTorch from decomposing, while it traces, the operators that it would decompose wrongly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Its decomposition counts the labels after a row's first -1, which eager mode ignores.
_OPERATOR = torch.ops.aten.multilabel_margin_loss_forward.default


@contextmanager
def eager_semantics() -> Iterator[None]:
    key = torch._C.DispatchKey.Autograd
    decomposition = _OPERATOR.py_kernels.pop(key, None)
    _OPERATOR._dispatch_cache.clear()
    try:
        yield
    finally:
        if decomposition is not None:
            _OPERATOR.py_kernels[key] = decomposition
            _OPERATOR._dispatch_cache.clear()
