"""JAX, new or 0.4.31, under `jit`, with arrays that are already on the device."""

from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.engines import on_jax
from benchmarks.engines.engine import Array
from benchmarks.suites.engines.primitives import Call, Transforming
from benchmarks.suites.workload import Problem, Program

jax.config.update("jax_enable_x64", True)


class Jax(on_jax.Jax, Transforming):
    scan, vmap, hessian = staticmethod(jax.lax.scan), staticmethod(jax.vmap), staticmethod(jax.hessian)
    solve_triangular = staticmethod(jax.scipy.linalg.solve_triangular)

    def value_and_gradient(self, problem: Problem) -> Call:
        compiled = jax.jit(jax.value_and_grad(lambda *arguments: problem.value(self, *arguments)))
        parameters, data = list(map(jnp.array, problem.parameters)), list(map(jnp.array, problem.data))
        return lambda: jax.block_until_ready(compiled(parameters, *data))

    def compiled(self, program: Program) -> Call:
        compiled, arguments = jax.jit(program.function), jax.device_put(program.arguments)
        return lambda: jax.block_until_ready(compiled(*arguments))

    def leaves(self, results: Any) -> list[Array]:
        return jax.tree.leaves(results)

    def logsumexp(self, x: Array, axis: int) -> Array:
        return jax.nn.logsumexp(x, axis)

    def segment_sum(self, rows: Array, segments: Array, count: int) -> Array:
        return jax.ops.segment_sum(rows, segments, count)

    def depthwise_conv(self, images: Array, filters: Array) -> Array:
        layouts, groups = ("NHWC", "HWIO", "NHWC"), images.shape[-1]
        return jax.lax.conv_general_dilated(
            images, filters, (1, 1), "SAME", dimension_numbers=layouts, feature_group_count=groups
        )

    def mish(self, x: Array) -> Array:
        return x * jnp.tanh(jnp.log1p(jnp.exp(x)))

    def leaky_memory(self, x: Array, keep: Array) -> Array:
        def advance(y: Array, inputs: Any) -> tuple[Array, Array]:
            given, gate = inputs
            return (y := gate * y + given), y

        steps = jnp.swapaxes(x, 0, 1), jnp.swapaxes(keep, 0, 1)
        return jnp.swapaxes(jax.lax.scan(advance, jnp.zeros_like(x[:, 0]), steps)[1], 0, 1)
