"""Corrects, while PyTorch traces, the rules of its tracer that disagree with eager mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses import fake_impls

# Its decomposition counts the labels after a row's first -1, which eager mode ignores.
_OPERATOR = torch.ops.aten.multilabel_margin_loss_forward.default
# This shape rule gives `unique_consecutive` too many axes for `dim=-1`.
_UNIQUE = fake_impls._unique


def _unique(mode: Any, operator: Any, x: Any, dim: int | None, *flags: Any, **options: Any) -> Any:
    return _UNIQUE(mode, operator, x, x.ndim - 1 if dim == -1 and x.ndim else dim, *flags, **options)


@contextmanager
def eager_semantics() -> Iterator[None]:
    key = torch._C.DispatchKey.Autograd
    decomposition = _OPERATOR.py_kernels.pop(key, None)
    _OPERATOR._dispatch_cache.clear()
    unique, fake_impls._unique = fake_impls._unique, _unique
    try:
        yield
    finally:
        fake_impls._unique = unique
        if decomposition is not None:
            _OPERATOR.py_kernels[key] = decomposition
            _OPERATOR._dispatch_cache.clear()
