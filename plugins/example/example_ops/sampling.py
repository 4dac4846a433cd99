"""An index map, and a composite that is built on it. Neither needs a kernel or a gradient rule."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow


@ow.index_map
def pixels_at(images: ow.Operand, rows: ow.Operand, columns: ow.Operand) -> Any:
    """From (batch, height, width, channels), the pixels at places of shape (batch, points); 0 outside."""
    batch = ow.same_size(images.shape[0], rows.shape[0])
    shape = (batch, ow.same_size(rows.shape[1], columns.shape[1]), images.shape[3])
    return shape, lambda n, p, c: images[n, rows[n, p], columns[n, p], c].padded(0)


@pixels_at.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    images = rng.normal(size=(1, 3, 4, 2))
    yield ow.Sample(images, [[2, 3]], [[1, 0]], expect=[[images[0, 2, 1], [0, 0]]])


@ow.composite
def grid_sample(images: ow.Tensor, places: ow.Tensor) -> ow.Tensor:
    """Bilinear samples at (batch, points, 2) rows and columns, in pixels. Differentiable in both inputs."""
    corner = ow.floor(places)
    row, column = (ow.astype(corner[..., axis], "int64") for axis in (0, 1))
    down, right = ((places - corner)[..., axis, None] for axis in (0, 1))

    def along_row(row: ow.Tensor) -> ow.Tensor:
        return (1 - right) * pixels_at(images, row, column) + right * pixels_at(images, row, column + 1)

    return (1 - down) * along_row(row) + down * along_row(row + 1)


@grid_sample.samples
def _(rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    yield rng.normal(size=(2, 5, 4, 3)), rng.uniform(-1.5, 5.5, (2, 7, 2))


@grid_sample.reference
def _(images: np.ndarray, places: np.ndarray) -> np.ndarray:
    rows, columns = (
        np.maximum(1 - abs(places[..., axis, None] - np.arange(images.shape[axis + 1])), 0) for axis in (0, 1)
    )
    return np.einsum("nph,npw,nhwc->npc", rows, columns, images)
