"""opweave, from NumPy arrays to new NumPy arrays."""

from functools import partial

import numpy as np

import opweave as ow
from benchmarks import third_party
from benchmarks.engines import OURS, on_opweave
from benchmarks.engines.engine import EPSILON, Array
from benchmarks.sweep.case import Case
from benchmarks.sweep.engines.primitives import Arrays, Call, Primitives, Shape


class Opweave(on_opweave.Opweave, Primitives):
    key, library, math = OURS, ow, ow

    def forward(self, case: Case, arrays: Arrays) -> Call:
        tensors = _tensors(case, arrays)
        fed = [i for i, one in enumerate(case.inputs) if not one.held]
        function = ow.compile([tensors[i] for i in fed], case.function(self, *tensors))
        return partial(function, *(arrays[i] for i in fed))

    def backward(self, case: Case, arrays: Arrays, upstream: np.ndarray) -> Call:
        tensors, dy = _tensors(case, arrays), ow.input("dy", upstream.shape, upstream.dtype)
        y = case.function(self, *tensors)
        gradients = ow.gradients(y, [x for x in tensors if x.dtype.kind == "f"], dy)
        return partial(ow.compile([*tensors, dy], [y, *gradients]), *arrays, upstream)

    def result_shape(self, case: Case, arrays: Arrays) -> Shape:
        return case.function(self, *_tensors(case, arrays)).shape

    def mish(self, x: Array) -> Array:
        return third_party.mish(x)

    def scaled_layer_norm(self, x: Array, scale: Array, offset: Array) -> Array:
        return ow.nn.layer_norm(x, scale, offset, epsilon=EPSILON)

    def batch_norm(self, images: Array, scale: Array, offset: Array) -> Array:
        return ow.nn.batch_norm(images, scale, offset, epsilon=EPSILON)

    def attention(self, queries: Array, keys: Array, values: Array) -> Array:
        return ow.nn.attention(queries, keys, values)

    def causal_attention(self, queries: Array, keys: Array, values: Array) -> Array:
        return ow.nn.attention(queries, keys, values, causal=True)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return ow.nn.softmax_cross_entropy(logits, labels)

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return ow.segment_sum(x, segments, count)

    def patches(self, x: Array, window: int, stride: int) -> Array:
        return ow.extract_patches(x, window, stride)

    def top_k(self, x: Array, k: int) -> Array:
        return ow.top_k(x, k)[0]

    def uniform(self, shape: Shape) -> Array:
        return ow.random.uniform(size=shape)

    def normal(self, shape: Shape) -> Array:
        return ow.random.normal(size=shape)

    def dilated_conv(self, x: Array, filters: Array, stride: int, dilation: int) -> Array:
        return ow.nn.conv2d(x, filters, strides=stride, dilations=dilation)

    def depthwise_conv(self, x: Array, filters: Array) -> Array:
        return ow.nn.conv2d(x, filters, groups=x.shape[-1])

    def overlapping_max_pool(self, x: Array, window: int, stride: int) -> Array:
        return ow.nn.max_pool2d(x, window, stride)

    def average_pool(self, x: Array, window: int) -> Array:
        return ow.nn.avg_pool2d(x, window)


def _tensors(case: Case, arrays: Arrays) -> list[ow.Tensor]:
    return [
        ow.Variable(arrays[i]) if one.held else ow.input(f"x{i}", one.shape, one.dtype)
        for i, one in enumerate(case.inputs)
    ]
