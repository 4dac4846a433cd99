"""Draws the examples' results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def save_grid(path: Path, images: np.ndarray, captions: Sequence[str] = (), columns: int = 12) -> None:
    """Grey images of shape (count, height, width, 1), with values from 0 to 1."""
    rows = -(-len(images) // columns)
    figure = Figure((0.7 * columns, (0.9 if captions else 0.7) * rows), layout="constrained")
    for number, image in enumerate(images):
        axes = figure.add_subplot(rows, columns, number + 1, xticks=[], yticks=[], frame_on=False)
        axes.imshow(image[..., 0], cmap="gray_r", vmin=0, vmax=1)
        axes.set_title(captions[number] if captions else "", fontsize=8, pad=2)
    figure.savefig(path)
    print(f"Wrote {path}")
