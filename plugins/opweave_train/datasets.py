"""Data sets: any arrays of equal length, the digits that ship with opweave, and files in MNIST's format."""

import gzip
import math
import os
import re
import zlib
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import opweave as ow

_HELD_OUT = 360


class Images(NamedTuple):
    images: np.ndarray  # (count, height, width, 1) float32, from 0 to 1
    labels: np.ndarray  # (count,) int64


def as_data_set(*arrays: Any) -> list[np.ndarray]:
    """Each argument as an array. They must have equally many rows."""
    try:
        data = [ow.as_array(array) for array in arrays]
    except ValueError as error:
        raise ValueError(
            "a data set has rows of unequal shapes; give each array as an argument of its own"
        ) from error
    if not data or any(not array.ndim or len(array) != len(data[0]) for array in data):
        raise ValueError(f"needs arrays with equally many rows, but got the shapes {[a.shape for a in data]}")
    return data


def load_digits() -> tuple[Images, Images]:
    """1,437 digits of 8 by 8 pixels to train on and 360 to hold out, always split the same way.

    They are Alpaydin and Kaynak's, from the UCI repository, under CC BY 4.0.
    """
    with files(__package__).joinpath("demo/digits.npz").open("rb") as file, np.load(file) as data:
        images, labels = data["images"][..., None] / np.float32(16), data["labels"].astype(np.int64)
    order = np.random.RandomState(0).permutation(len(labels))  # unlike Generator's, its stream is frozen
    training, held_out = order[_HELD_OUT:], order[:_HELD_OUT]
    return Images(images[training], labels[training]), Images(images[held_out], labels[held_out])


def load_mnist(folder: str | os.PathLike[str]) -> tuple[Images, Images]:
    """The training and test set from four files such as `train-images-idx3-ubyte`, gzipped or not."""
    paths = sorted(path for path in Path(folder).iterdir() if path.is_file())

    def read(part: str, kind: str, rank: int) -> np.ndarray:
        pattern = rf"([a-z]+-)*({part})-{kind}[-.]idx{rank}-ubyte(\.gz)?"
        found = [path for path in paths if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        if len({path.name.removesuffix(".gz").replace(".", "-") for path in found}) != 1:
            name = f"{part.partition('|')[0]}-{kind}-idx{rank}-ubyte"
            raise ow.FileError(f"{folder} must have one file like {name} or {name}.gz, but has {len(found)}")
        return _idx(found[0], rank)

    def images(part: str) -> Images:
        pixels, labels = read(part, "images", 3), read(part, "labels", 1)
        if len(pixels) != len(labels):
            raise ow.FileError(f"{folder} has {len(pixels)} images but {len(labels)} labels for them")
        return Images(pixels[..., None] / np.float32(255), labels.astype(np.int64))

    return images("train"), images("t10k|test")


def _idx(path: Path, rank: int) -> np.ndarray:
    with path.open("rb") as raw:
        # By content, since browsers unpack a download and leave its name.
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
                raise ow.FileError(f"{path} is not an IDX file of bytes with {rank} axes")
            shape, data = np.frombuffer(header[4:], ">u4").tolist(), bytearray()
            while len(data) <= math.prod(shape) and (chunk := file.read(1 << 24)):
                data += chunk
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ow.FileError(f"{path} is damaged: {error}") from None
    if len(data) != math.prod(shape):
        raise ow.FileError(f"{path} is damaged: its length does not fit the shape {tuple(shape)}")
    return np.frombuffer(data, np.uint8).reshape(shape)
