"""The models, each written once over the primitives of `Engine`. Images are NHWC and filters HWIO."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from benchmarks.engines.engine import Array, Engine

CLASSES, VOCABULARY = 10, 64


@dataclass(frozen=True)
class Model:
    loss: Callable[..., Array]  # of an engine, the list of parameters, and then each array of the batch
    parameters: list[np.ndarray]
    batch: list[np.ndarray]
    strided: bool = False  # whether it has convolutions with a stride


class Draw:
    """Arrays that are the same in every process. Floats are float32 by default."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1.0, dtype: type = np.float32) -> np.ndarray:
        values = self._rng.standard_normal(shape)
        values *= scale
        return values.astype(dtype)

    def integers(self, count: int, *shape: int) -> np.ndarray:
        return self._rng.integers(0, count, shape)

    def weights(self, *shape: int) -> np.ndarray:
        return self.normal(*shape, scale=math.prod(shape[:-1]) ** -0.5)

    def bias(self, size: int) -> np.ndarray:
        return self.normal(size, scale=0.01)

    def dense_layers(self, *widths: int) -> list[np.ndarray]:
        return [array for a, b in pairwise(widths) for array in (self.weights(a, b), self.bias(b))]

    def one_hot(self, rows: int, classes: int) -> np.ndarray:
        return np.eye(classes, dtype=np.float32)[self.integers(classes, rows)]


def _dense_layers(x: Array, parameters: Sequence[Array], activation: Callable[[Array], Array]) -> Array:
    """Weights and biases alternate in `parameters`. The last layer has no activation."""
    for first in range(0, len(parameters), 2):
        x = (activation(x) if first else x) @ parameters[first] + parameters[first + 1]
    return x


def _cross_entropy(e: Engine, logits: Array, targets: Array) -> Array:
    return -e.xp.mean(e.xp.sum(e.log_softmax(logits) * targets, axis=-1))


def mlp(draw: Draw, batch: int, *widths: int) -> Model:
    def loss(e: Engine, parameters: Sequence[Array], x: Array, targets: Array) -> Array:
        return _cross_entropy(e, _dense_layers(x, parameters, e.nn.relu), targets)

    return Model(
        loss, draw.dense_layers(*widths), [draw.normal(batch, widths[0]), draw.one_hot(batch, widths[-1])]
    )


def cnn(
    draw: Draw, batch: int, side: int, channels: int, window: int, first: int, second: int, hidden: int
) -> Model:
    def loss(e: Engine, parameters: Sequence[Array], x: Array, targets: Array) -> Array:
        for filters in parameters[:2]:
            x = e.max_pool(e.nn.relu(e.conv(x, filters, 1)))
        return _cross_entropy(e, _dense_layers(e.flatten(x), parameters[2:], e.nn.relu), targets)

    parameters = [draw.weights(window, window, a, b) for a, b in pairwise((channels, first, second))]
    parameters += draw.dense_layers((side // 4) ** 2 * second, hidden, CLASSES)
    return Model(loss, parameters, [draw.normal(batch, side, side, channels), draw.one_hot(batch, CLASSES)])


def resnet(draw: Draw, batch: int, side: int, blocks: int, *widths: int) -> Model:
    """Basic blocks with batch norm. A block that widens also halves the image, and projects its shortcut."""
    block_widths = list(pairwise([widths[0], *(width for width in widths for _ in range(blocks))]))

    def loss(e: Engine, parameters: Sequence[Array], x: Array, targets: Array) -> Array:
        remaining = iter(parameters)

        def conv_norm(x: Array, stride: int) -> Array:
            filters, scale, offset = next(remaining), next(remaining), next(remaining)
            return e.batch_norm(e.conv(x, filters, stride), scale, offset)

        x = e.nn.relu(conv_norm(x, 1))
        for before, after in block_widths:
            residual = conv_norm(e.nn.relu(conv_norm(x, 1 if before == after else 2)), 1)
            x = e.nn.relu(residual + (x if before == after else conv_norm(x, 2)))
        return _cross_entropy(e, e.spatial_mean(x) @ next(remaining), targets)

    filter_shapes = [(3, 3, 3, widths[0])]
    for before, after in block_widths:
        filter_shapes += [(3, 3, before, after), (3, 3, after, after)]
        if before != after:
            filter_shapes.append((1, 1, before, after))
    parameters = []
    for shape in filter_shapes:
        parameters += [draw.weights(*shape), np.ones(shape[-1], np.float32), draw.bias(shape[-1])]
    parameters.append(draw.weights(widths[-1], CLASSES))
    arrays = [draw.normal(batch, side, side, 3), draw.one_hot(batch, CLASSES)]
    return Model(loss, parameters, arrays, strided=True)


def wgan_gp(draw: Draw, batch: int, side: int, window: int, *widths: int) -> Model:
    """A critic's score, plus a penalty on the norm of its gradient for the input."""

    def loss(e: Engine, parameters: Sequence[Array], images: Array) -> Array:
        def critic(x: Array) -> Array:
            for filters in parameters[:-1]:
                x = e.leaky_relu(e.conv(x, filters, 2), 0.2)
            return e.flatten(x) @ parameters[-1]

        slope = e.gradient(critic, images)
        score = e.xp.mean(critic(images))
        norm = e.xp.sqrt(e.xp.sum(slope * slope, axis=(1, 2, 3)) + 1e-12)
        return score + 10 * e.xp.mean((norm - 1) ** 2)

    parameters = [draw.weights(window, window, a, b) for a, b in pairwise((3, *widths))]
    parameters.append(draw.weights(math.ceil(side / 2 ** len(widths)) ** 2 * widths[-1], 1))
    return Model(loss, parameters, [draw.normal(batch, side, side, 3)], strided=True)


def pinn(draw: Draw, points: int, *widths: int) -> Model:
    """The squared residual of u'' + u = sin(x)."""

    def loss(e: Engine, parameters: Sequence[Array], x: Array) -> Array:
        def u(x: Array) -> Array:
            return _dense_layers(x, parameters, e.xp.tanh)

        def slope(x: Array) -> Array:
            return e.gradient(u, x)

        return e.xp.mean((e.gradient(slope, x) + u(x) - e.xp.sin(x)) ** 2)

    return Model(loss, draw.dense_layers(1, *widths, 1), [draw.normal(points, 1)])


def lstm(draw: Draw, steps: int, batch: int, features: int, hidden: int) -> Model:
    def loss(e: Engine, parameters: Sequence[Array], xs: Array, start: Array, targets: Array) -> Array:
        return _cross_entropy(e, e.lstm(xs, start, *parameters[:3]) @ parameters[3], targets)

    gates = 4 * hidden
    parameters = [draw.weights(features, gates), draw.weights(hidden, gates), draw.bias(gates)]
    parameters.append(draw.weights(hidden, CLASSES))
    start = np.zeros((batch, hidden), np.float32)
    return Model(loss, parameters, [draw.normal(steps, batch, features), start, draw.one_hot(batch, CLASSES)])


def transformer(draw: Draw, batch: int, tokens: int, width: int, heads: int, layers: int) -> Model:
    """Pre-norm layers without biases, and a loss on every token."""

    def loss(e: Engine, parameters: Sequence[Array], x: Array, targets: Array) -> Array:
        batch, tokens = x.shape[0], x.shape[1]  # which an engine may leave open, or share among ranks

        def by_head(x: Array) -> Array:
            return e.transpose(e.xp.reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))

        for layer in range(layers):
            query, key, value, merge, widen, narrow = parameters[6 * layer : 6 * layer + 6]
            normed = e.layer_norm(x)
            attended = e.attention(by_head(normed @ query), by_head(normed @ key), by_head(normed @ value))
            x = x + e.xp.reshape(e.transpose(attended, (0, 2, 1, 3)), (batch, tokens, width)) @ merge
            x = x + e.gelu(e.layer_norm(x) @ widen) @ narrow
        return _cross_entropy(e, e.xp.reshape(x @ parameters[-1], (batch * tokens, VOCABULARY)), targets)

    shapes = [*[(width, width)] * 4, (width, 4 * width), (4 * width, width)] * layers + [(width, VOCABULARY)]
    parameters = [draw.weights(*shape) for shape in shapes]
    return Model(
        loss, parameters, [draw.normal(batch, tokens, width), draw.one_hot(batch * tokens, VOCABULARY)]
    )


BUILDERS: dict[str, Callable[..., Model]] = {
    "mlp_small": mlp,
    "mlp_mnist": mlp,
    "mlp_wide": mlp,
    "cnn": cnn,
    "resnet": resnet,
    "wgan_gp": wgan_gp,
    "pinn": pinn,
    "lstm": lstm,
    "transformer": transformer,
}


def build(name: str, sizes: Sequence[int]) -> Model:
    return BUILDERS[name](Draw(), *sizes)
