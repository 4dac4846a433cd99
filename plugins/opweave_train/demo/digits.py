"""The 1,797 handwritten digits that ship with opweave. NOTICE, beside this file, credits them."""

from importlib.resources import files
from typing import NamedTuple

import numpy as np

_HELD_OUT = 360


class Digits(NamedTuple):
    images: np.ndarray  # (count, 8, 8, 1) float32, from 0 to 1
    labels: np.ndarray  # (count,) int64


def load_digits() -> tuple[Digits, Digits]:
    """1,437 digits to train on and 360 to hold out: a random split, but always the same one."""
    with files(__package__).joinpath("digits.npz").open("rb") as file, np.load(file) as data:
        images, labels = data["images"][..., None] / np.float32(16), data["labels"].astype(np.int64)
    order = np.random.RandomState(0).permutation(len(labels))  # unlike Generator's, its stream is frozen
    training, held_out = order[_HELD_OUT:], order[:_HELD_OUT]
    return Digits(images[training], labels[training]), Digits(images[held_out], labels[held_out])
