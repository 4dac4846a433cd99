"""JAX with `jit`, on arrays that are already on the device."""

from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy
import numpy as np

from benchmarks.engines import on_jax
from benchmarks.engines.engine import Array
from benchmarks.sweep.case import Case
from benchmarks.sweep.engines.primitives import Arrays, Call, Primitives, Shape

_LAYOUTS = ("NHWC", "HWIO", "NHWC")


class Jax(on_jax.Jax, Primitives):
    key, library, math = "jax", jax, jnp

    def forward(self, case: Case, arrays: Arrays) -> Call:
        if case.random:
            return self._drawing(case, _on_device(case, arrays))
        tensors = _on_device(case, arrays)
        fed = tensors[: sum(not one.held for one in case.inputs)]
        compiled = jax.jit(lambda *fed: case.function(self, *fed, *tensors[len(fed) :]))
        return lambda: compiled(*fed).block_until_ready()

    def backward(self, case: Case, arrays: Arrays, upstream: np.ndarray) -> Call:
        def with_gradients(dy: Array, *tensors: Array) -> list[Array]:
            y, pull_back = jax.vjp(partial(case.function, self), *tensors)
            return [y, *(dx for dx, one in zip(pull_back(dy), case.inputs, strict=True) if one.floating)]

        compiled, tensors = jax.jit(with_gradients), _on_device(case, [upstream, *arrays])
        return lambda: [result.block_until_ready() for result in compiled(*tensors)]

    def result_shape(self, case: Case, arrays: Arrays) -> Shape:
        return jax.eval_shape(partial(case.function, self), *_on_device(case, arrays)).shape

    def _drawing(self, case: Case, tensors: list[Array]) -> Call:
        def draw(key: Array, *tensors: Array) -> tuple[Array, Array]:
            key, *self.random_keys = jax.random.split(key)
            try:
                return key, case.function(self, *tensors)
            finally:
                self.random_keys = ()

        compiled, key = jax.jit(draw), jax.random.key(0)

        def call() -> Array:
            nonlocal key
            key, result = compiled(key, *tensors)
            return result.block_until_ready()

        return call

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return x.at[(slice(None),) * axis + (indices,)].get(mode="promise_in_bounds")

    def sort(self, x: Array) -> Array:
        return jnp.sort(x, stable=False)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return jax.nn.logsumexp(logits, axis=1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]

    def segment_sum(self, x: Array, segments: Array, count: int) -> Array:
        return jax.ops.segment_sum(x, segments, count)

    def patches(self, x: Array, window: int, stride: int) -> Array:
        batch, side, _, channels = x.shape
        if window == stride:
            blocks = x.reshape(batch, side // window, window, side // window, window * channels)
            return blocks.swapaxes(2, 3).reshape(batch, side // window, side // window, -1)
        taps = [slice(first, side - window + first + 1, stride) for first in range(window)]
        return jnp.concatenate([x[:, rows, columns] for rows in taps for columns in taps], -1)

    def top_k(self, x: Array, k: int) -> Array:
        return jax.lax.top_k(x, k)[0]

    def uniform(self, shape: Shape) -> Array:
        return jax.random.uniform(self.random_keys[0], shape, "float32")

    def normal(self, shape: Shape) -> Array:
        return jax.random.normal(self.random_keys[0], shape, "float32")

    def dilated_conv(self, x: Array, filters: Array, stride: int, dilation: int) -> Array:
        return jax.lax.conv_general_dilated(
            x,
            filters,
            (stride, stride),
            "SAME",
            rhs_dilation=(dilation, dilation),
            dimension_numbers=_LAYOUTS,
        )

    def depthwise_conv(self, x: Array, filters: Array) -> Array:
        return jax.lax.conv_general_dilated(
            x, filters, (1, 1), "SAME", dimension_numbers=_LAYOUTS, feature_group_count=x.shape[-1]
        )

    def overlapping_max_pool(self, x: Array, window: int, stride: int) -> Array:
        sizes, strides = (1, window, window, 1), (1, stride, stride, 1)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, sizes, strides, "VALID")

    def average_pool(self, x: Array, window: int) -> Array:
        sizes = (1, window, window, 1)
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, sizes, sizes, "VALID") / window**2


def _on_device(case: Case, arrays: Arrays) -> list[Array]:
    """JAX has 64 bits only in a mode of its own, which would also widen the indices of other cases."""
    jax.config.update("jax_enable_x64", any(one.dtype == "float64" for one in case.inputs))
    return list(map(jnp.array, arrays))
