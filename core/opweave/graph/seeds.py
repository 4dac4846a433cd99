"""The one seed behind initial weights, shuffling and random ops."""

import numpy as np

_rng = np.random.default_rng()


def seed(number: int) -> None:
    """Make all that is random from here on repeatable."""
    _rng.bit_generator.state = np.random.default_rng(number).bit_generator.state


def host_rng() -> np.random.Generator:
    """The generator for what is drawn in Python, such as initial weights. `ow.seed` resets it."""
    return _rng
