"""PyTorch, eager and compiled, with its fused attention and arrays that are already tensors."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from benchmarks.engines import on_torch
from benchmarks.engines.engine import Array
from benchmarks.suites.engines.primitives import Call, Primitives
from benchmarks.suites.workload import Problem


class Eager(on_torch.Eager, Primitives):
    def value_and_gradient(self, problem: Problem) -> Call:
        parameters = [torch.tensor(array, requires_grad=True) for array in problem.parameters]
        data, value_of = list(map(torch.tensor, problem.data)), self.prepare(problem.value)

        def call() -> tuple[Array, Sequence[Array]]:
            value = value_of(self, parameters, *data)
            return value.detach(), torch.autograd.grad(value, parameters)

        return call

    def logsumexp(self, x: Array, axis: int) -> Array:
        return torch.logsumexp(x, axis)

    def segment_sum(self, rows: Array, segments: Array, count: int) -> Array:
        return rows.new_zeros(count, rows.shape[1]).index_add(0, segments, rows)

    def depthwise_conv(self, images: Array, filters: Array) -> Array:
        x, weights = images.permute(on_torch.IMAGE_AXES), filters.permute(on_torch.FILTER_AXES)
        return functional.conv2d(x, weights, padding=1, groups=x.shape[1]).permute(0, 2, 3, 1)

    def causal_attention(self, queries: Array, keys: Array, values: Array) -> Array:
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)

    def mish(self, x: Array) -> Array:
        return functional.mish(x)

    def filter_bank(self, signals: Array, taps: Array) -> Array:
        x, weights = signals.mT[:, :, None], taps.T[:, None, None]  # as images with their channels last
        return functional.conv2d(x, weights, groups=len(weights))[:, :, 0].mT

    def leaky_memory(self, x: Array, keep: Array) -> Array:
        ys = [torch.zeros_like(x[:, 0])]
        for given, gate in zip(x.unbind(1), keep.unbind(1), strict=True):
            ys.append(torch.addcmul(given, gate, ys[-1]))
        return torch.stack(ys[1:], 1)


class Compiled(on_torch.Compiled, Eager):
    filter_bank = Primitives.filter_bank  # which Inductor fuses
