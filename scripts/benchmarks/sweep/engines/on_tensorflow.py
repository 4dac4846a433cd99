"""TensorFlow with oneDNN, as a concrete `tf.function` on tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.engines import on_tensorflow
from benchmarks.engines.engine import Array
from benchmarks.sweep.case import Case
from benchmarks.sweep.engines.primitives import Arrays, Call, Primitives, Shape


class TensorFlow(on_tensorflow.TensorFlow, Primitives):
    key, library, math = "tf", tf, tf.math

    def forward(self, case: Case, arrays: Arrays) -> Call:
        fed = sum(not one.held for one in case.inputs)
        return _traced(lambda *xs: case.function(self, *xs, *map(tf.constant, arrays[fed:])), arrays[:fed])

    def backward(self, case: Case, arrays: Arrays, upstream: np.ndarray) -> Call:
        def with_gradients(dy: Array, *tensors: Array) -> list[Array]:
            y = case.function(self, *tensors)
            gradients = tf.gradients(y, [x for x in tensors if x.dtype.is_floating], dy)
            return [y, *map(tf.convert_to_tensor, gradients)]  # a gather's is sparse until then

        return _traced(with_gradients, [upstream, *arrays])

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return tf.where(condition, a, b)

    def max(self, x: Array, axis: int) -> Array:
        return tf.reduce_max(x, axis)

    def variance(self, x: Array, axis: int) -> Array:
        return tf.math.reduce_variance(x, axis)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return tf.concat(parts, axis)

    def pad(self, x: Array, widths: Sequence[tuple[int, int]]) -> Array:
        return tf.pad(x, widths)

    def reflect(self, x: Array, width: int) -> Array:
        return tf.pad(x, ((0, 0), (width, width), (width, width)), "REFLECT")

    def flip(self, x: Array, axis: int) -> Array:
        return tf.reverse(x, [axis])

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return tf.gather(x, indices, axis=axis)

    def sort(self, x: Array) -> Array:
        return tf.sort(x)

    def argsort(self, x: Array) -> Array:
        return tf.argsort(x)

    def dense(self, x: Array, weights: Array, bias: Array) -> Array:
        return tf.nn.bias_add(x @ weights, bias)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return tf.math.unsorted_segment_sum(x, segments, count)

    def patches(self, x: Array, window: int, stride: int) -> Array:
        return tf.image.extract_patches(x, [1, window, window, 1], [1, stride, stride, 1], [1] * 4, "VALID")

    def top_k(self, x: Array, k: int) -> Array:
        return tf.math.top_k(x, k).values

    def uniform(self, shape: Shape) -> Array:
        return tf.random.uniform(shape)

    def normal(self, shape: Shape) -> Array:
        return tf.random.normal(shape)

    def dilated_conv(self, x: Array, filters: Array, stride: int, dilation: int) -> Array:
        return tf.nn.conv2d(x, filters, stride, "SAME", dilations=dilation)

    def depthwise_conv(self, x: Array, filters: Array) -> Array:
        return tf.nn.depthwise_conv2d(x, tf.reshape(filters, (*filters.shape[:2], -1, 1)), [1] * 4, "SAME")

    def overlapping_max_pool(self, x: Array, window: int, stride: int) -> Array:
        return tf.nn.max_pool2d(x, window, stride, "VALID")

    def average_pool(self, x: Array, window: int) -> Array:
        return tf.nn.avg_pool2d(x, window, window, "VALID")


def _traced(function: Callable[..., Any], arrays: Arrays) -> Call:
    tensors = list(map(tf.constant, arrays))
    return partial(tf.function(function, autograph=False).get_concrete_function(*tensors), *tensors)
