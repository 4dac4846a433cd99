"""The FLOPs of a training step, from the model's sizes alone.

They are two for each multiply-add of the direct algorithm in the matrix products and convolutions, taps on
padding included. A product that the model spells twice counts once, and one of zeros not at all.
One in a loop counts at every step.

Each function takes the sizes of its namesake in `models`, and gives multiply-adds.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from benchmarks.models import BUILDERS, CLASSES, VOCABULARY


def _trained(layers: Sequence[int]) -> int:
    """Each product runs forward, for its weights' gradient and, except the first, for its input's."""
    return 3 * sum(layers) - layers[0]


def mlp(batch: int, *widths: int) -> int:
    return batch * _trained([a * b for a, b in pairwise(widths)])


def cnn(batch: int, side: int, channels: int, window: int, first: int, second: int, hidden: int) -> int:
    convolutions = [(side * window) ** 2 * channels * first, (side // 2 * window) ** 2 * first * second]
    return batch * _trained([*convolutions, (side // 4) ** 2 * second * hidden, hidden * CLASSES])


def resnet(batch: int, side: int, blocks: int, *widths: int) -> int:
    layers = [side**2 * 9 * 3 * widths[0]]
    for before, after in pairwise([widths[0], *(width for width in widths for _ in range(blocks))]):
        if before != after:
            side = math.ceil(side / 2)
            layers.append(side**2 * before * after)
        layers.append(side**2 * 9 * (before + after) * after)
    return batch * _trained([*layers, widths[-1] * CLASSES])


def wgan_gp(batch: int, side: int, window: int, *widths: int) -> int:
    layers = []
    for before, after in pairwise((3, *widths)):
        side = math.ceil(side / 2)
        layers.append((side * window) ** 2 * before * after)
    layers.append(side**2 * widths[-1])
    # The slope is a second chain of the same products, from the last to the first.
    return batch * (_trained(layers) + _trained(layers[::-1]))


def pinn(points: int, *widths: int) -> int:
    # Each derivative doubles the products, so u'' has four for each layer. All are then trained.
    return points * 4 * 3 * sum(a * b for a, b in pairwise((1, *widths, 1)))


def lstm(steps: int, batch: int, features: int, hidden: int) -> int:
    from_input, from_hidden = features * 4 * hidden, hidden * 4 * hidden
    return batch * (2 * steps * from_input + _trained([*[from_hidden] * steps, hidden * CLASSES]))


def transformer(batch: int, tokens: int, width: int, heads: int, layers: int) -> int:
    projections, attention, merge, feed_forward = 3 * width**2, 2 * tokens * width, width**2, 8 * width**2
    layer = [projections, attention, merge, feed_forward]
    return batch * tokens * _trained([*layer * layers, width * VOCABULARY])


_COUNTS: Sequence[Callable[..., int]] = (mlp, cnn, resnet, wgan_gp, pinn, lstm, transformer)


def of_step(model: str, sizes: Sequence[int]) -> int:
    (count,) = (count for count in _COUNTS if count.__name__ == BUILDERS[model].__name__)
    return 2 * count(*sizes)
