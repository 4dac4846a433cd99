"""opweave, from plain ops alone. Its step takes NumPy arrays at every call."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import opweave as ow
from benchmarks.engines.engine import DEVICE, LEARNING_RATE, Array, Engine, Step
from benchmarks.models import Model


class Opweave(Engine):
    version, xp, nn = f"opweave {version('opweave')}", ow, ow.nn
    precision: str | None = None

    def training_step(self, model: Model) -> Step:
        step, batch = self.compiled_step(model, [array.shape for array in model.batch]), model.batch
        return lambda: step(*batch)

    def compiled_step(self, model: Model, shapes: Sequence[Sequence[int | str]]) -> ow.Function:
        """A function of the batch's arrays, whose `shapes` may name sizes that are left open."""
        variables = [ow.Variable(array) for array in model.parameters]
        inputs = [ow.input(f"x{i}", shape, model.batch[i].dtype) for i, shape in enumerate(shapes)]
        loss = model.loss(self, variables, *inputs)
        pairs = zip(variables, self.gradients(loss, variables), strict=True)
        updates = {w: w - LEARNING_RATE * dw for w, dw in pairs}
        return ow.compile(inputs, loss, updates, device=DEVICE, precision=self.precision)

    def gradients(self, loss: Array, variables: list[ow.Variable]) -> list[Array]:
        return ow.gradients(loss, variables)

    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        return ow.gradients(ow.sum(function(x)), [x])[0]

    def conv(self, x: Array, filters: Array, stride: int) -> Array:
        return ow.nn.conv2d(x, filters, strides=stride, padding="SAME")

    def max_pool(self, x: Array) -> Array:
        return ow.nn.max_pool2d(x, 2)

    def leaky_relu(self, x: Array, slope: float) -> Array:
        return ow.nn.leaky_relu(x, alpha=slope)

    def fold(self, advance: Callable[[Any, Array], Any], state: Any, xs: Array) -> Any:
        if DEVICE != "cpu":  # only the CPU runs loops
            return super().fold(advance, state, xs)
        return ow.scan(lambda state, x: (advance(state, x), None), state, xs)[0]


class Bfloat16(Opweave):
    precision = "bfloat16"
