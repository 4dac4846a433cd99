"""PyTorch eager: channels-last, with its fused layers, on tensors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.engines import on_torch
from benchmarks.engines.engine import EPSILON, Array
from benchmarks.sweep.case import Case
from benchmarks.sweep.engines.primitives import Arrays, Call, Primitives, Shape

_AXES = {"images": on_torch.IMAGE_AXES, "filters": on_torch.FILTER_AXES}


class Eager(on_torch.Eager, Primitives):
    key, library, math = "eager", torch, torch

    def forward(self, case: Case, arrays: Arrays) -> Call:
        tensors = _tensors(case, arrays)
        call = partial(case.function, self, *tensors)
        return (lambda: _copy(call())) if _is_view(call(), tensors) else call

    def backward(self, case: Case, arrays: Arrays, upstream: np.ndarray) -> Call:
        tensors, dy = _tensors(case, arrays), _tensor(upstream, _result_layout(case))
        sources = [x.requires_grad_() for x in tensors if x.is_floating_point()]

        def call() -> list[Array]:
            y = case.function(self, *tensors)
            return [y, *torch.autograd.grad(y, sources, dy)]

        views = [_is_view(result, [dy, *tensors]) for result in call()]
        if not any(views):
            return call
        return lambda: [_copy(x.detach()) if view else x for x, view in zip(call(), views, strict=True)]

    def to_numpy(self, case: Case, results: Any) -> list[np.ndarray]:
        layouts = [_result_layout(case), *(one.layout for one in case.inputs if one.floating)]
        arrays = [result.detach().numpy() for result in (results if isinstance(results, list) else [results])]
        return [
            array.transpose(np.argsort(_AXES[layout])) if layout in _AXES and array.ndim == 4 else array
            for array, layout in zip(arrays, layouts, strict=False)
        ]

    def pad(self, x: Array, widths: Sequence[tuple[int, int]]) -> Array:
        return functional.pad(x, [width for pair in reversed(widths) for width in pair])

    def reflect(self, x: Array, width: int) -> Array:
        return functional.pad(x, [width] * 4, "reflect")

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return torch.index_select(x, axis, indices)

    def sort(self, x: Array) -> Array:
        return torch.sort(x).values

    def dense(self, x: Array, weights: Array, bias: Array) -> Array:
        return torch.addmm(bias, x, weights)

    def scaled_layer_norm(self, x: Array, scale: Array, offset: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:], scale, offset, EPSILON)

    def causal_attention(self, queries: Array, keys: Array, values: Array) -> Array:
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)

    def exact_gelu(self, x: Array) -> Array:
        return functional.gelu(x)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return functional.cross_entropy(logits, labels, reduction="none")

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return x.new_zeros((count, *x.shape[1:])).index_add_(0, segments, x)

    def patches(self, x: Array, window: int, stride: int) -> Array:
        return x.unfold(1, window, stride).unfold(2, window, stride).permute(0, 1, 2, 4, 5, 3).flatten(3)

    def top_k(self, x: Array, k: int) -> Array:
        return torch.topk(x, k).values

    def uniform(self, shape: Shape) -> Array:
        return torch.rand(shape)

    def normal(self, shape: Shape) -> Array:
        return torch.randn(shape)

    def dilated_conv(self, x: Array, filters: Array, stride: int, dilation: int) -> Array:
        padding = dilation * (filters.shape[-1] // 2)
        return functional.conv2d(x, filters, stride=stride, padding=padding, dilation=dilation)

    def depthwise_conv(self, x: Array, filters: Array) -> Array:
        return functional.conv2d(x, filters, padding=filters.shape[-1] // 2, groups=x.shape[1])

    def overlapping_max_pool(self, x: Array, window: int, stride: int) -> Array:
        return functional.max_pool2d(x, window, stride)

    def average_pool(self, x: Array, window: int) -> Array:
        return functional.avg_pool2d(x, window)


def _result_layout(case: Case) -> str:
    return "images" if case.on_images else "plain"


def _tensors(case: Case, arrays: Arrays) -> list[Array]:
    return [_tensor(array, one.layout) for array, one in zip(arrays, case.inputs, strict=True)]


def _tensor(array: np.ndarray, layout: str) -> Array:
    return on_torch.channels_last(array, _AXES[layout]) if layout in _AXES else torch.tensor(array)


def _is_view(result: Array, tensors: Sequence[Array]) -> bool:
    """Whether the work is still to be done, as after a transpose, a slice or a broadcast."""
    memory = result.untyped_storage()
    shared = any(memory.data_ptr() == x.untyped_storage().data_ptr() for x in tensors)
    return shared or memory.nbytes() < result.nbytes


def _copy(view: Array) -> Array:
    return view.clone(memory_format=torch.contiguous_format)
