"""The sizes of the models: the arguments of their functions in `models`."""

from __future__ import annotations

import json
import random
from pathlib import Path
from typing import TypeAlias

Sizes: TypeAlias = dict[str, list[int]]

STANDARD: Sizes = {
    "mlp_small": [32, 16, 64, 64, 4],  # batch, widths...
    "mlp_mnist": [128, 784, 256, 128, 10],
    "mlp_wide": [512, 1024, 2048, 2048, 10],
    "cnn": [64, 28, 1, 3, 32, 64, 128],  # batch, side, channels, window, filters, filters, hidden
    "resnet": [64, 32, 3, 16, 32, 64],  # batch, side, blocks per width, widths...
    "wgan_gp": [32, 32, 5, 32, 64, 128],  # batch, side, window, widths...
    "pinn": [1024, 32, 32, 32],  # points, widths...
    "lstm": [32, 32, 32, 64],  # steps, batch, features, hidden
    "transformer": [16, 64, 128, 4, 2],  # batch, tokens, width, heads, layers
}

# The positions of sizes that make a model what it is, and that `at_random` leaves alone.
_STRUCTURAL = {"cnn": {1, 2, 3}, "resnet": {1, 2}, "wgan_gp": {1, 2}, "lstm": {0}, "transformer": {3, 4}}


def at_random(seed: int) -> Sizes:
    """Every batch and width drawn from within a factor of 1.4 of the standard one."""
    rng = random.Random(seed)
    sizes = {
        name: [
            size if position in _STRUCTURAL.get(name, ()) else near(size, rng)
            for position, size in enumerate(standard)
        ]
        for name, standard in STANDARD.items()
    }
    _, _, width, heads, _ = sizes["transformer"]
    sizes["transformer"][2] = width - width % heads
    return sizes


def near(size: int, rng: random.Random) -> int:
    return round(size * 1.4 ** rng.uniform(-1, 1))


def from_file(path: Path, standard: Sizes) -> Sizes:
    """Reads a JSON object such as `{"pinn": [500, 20, 20]}`."""
    sizes = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(sizes, dict):
        raise ValueError("expected a JSON object from model names to lists of sizes")
    for name, values in sizes.items():
        if name not in standard:
            raise ValueError(f"there is no model {name!r}; the models are {', '.join(standard)}")
        if not isinstance(values, list) or not all(type(value) is int and value > 0 for value in values):
            raise ValueError(f"{name} needs a list of positive integers, such as {standard[name]}")
    return sizes
