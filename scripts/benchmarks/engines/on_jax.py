"""JAX with `jit`, donated parameters, `scan`, and a batch that is already on the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.engines.engine import DEVICE, LEARNING_RATE, Array, Engine, Step
from benchmarks.models import Model

jax.config.update("jax_platforms", DEVICE)
jax.config.update("jax_default_matmul_precision", "highest")  # on a GPU, float32 and not TF32


class Jax(Engine):
    version, xp, nn = f"JAX {jax.__version__}", jnp, jax.nn

    def training_step(self, model: Model) -> Step:
        def descend(parameters: list[Array], *batch: Array) -> tuple[Array, list[Array]]:
            loss, gradients = jax.value_and_grad(model.loss, argnums=1)(self, parameters, *batch)
            return loss, [w - LEARNING_RATE * dw for w, dw in zip(parameters, gradients, strict=True)]

        compiled = jax.jit(descend, donate_argnums=0)
        parameters, batch = list(map(jnp.array, model.parameters)), list(map(jnp.array, model.batch))

        def step() -> Array:
            nonlocal parameters
            loss, parameters = compiled(parameters, *batch)
            return loss.block_until_ready()

        return step

    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        return jax.grad(lambda x: function(x).sum())(x)

    def conv(self, x: Array, filters: Array, stride: int) -> Array:
        layouts = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, filters, (stride, stride), "SAME", dimension_numbers=layouts)

    def max_pool(self, x: Array) -> Array:
        window = (1, 2, 2, 1)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")

    def fold(self, advance: Callable[[Any, Array], Any], state: Any, xs: Array) -> Any:
        return jax.lax.scan(lambda state, x: (advance(state, x), None), state, xs)[0]
