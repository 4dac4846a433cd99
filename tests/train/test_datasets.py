import gzip
import struct

import numpy as np
import pytest

import opweave as ow

T = ow.train


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    ("dash", "ending", "pack"),
    [("-", "", bytes), ("-", ".gz", gzip.compress), (".", "", bytes), ("-", ".gz", bytes)],
)
def test_mnist_folders_as_they_are_found(tmp_path, rng, dash, ending, pack):
    images, labels = rng.integers(256, size=(5, 4, 3), dtype="u1"), np.arange(5, dtype="u1")
    for part, rows in (("train", slice(3)), ("t10k", slice(3, 5))):
        (tmp_path / f"{part}-images{dash}idx3-ubyte{ending}").write_bytes(pack(idx(images[rows])))
        (last := tmp_path / f"{part}-labels{dash}idx1-ubyte{ending}").write_bytes(pack(idx(labels[rows])))
    training, test = T.load_mnist(tmp_path)
    np.testing.assert_array_equal(np.rint(255 * np.r_[training.images, test.images])[..., 0], images)
    assert test.labels.tolist() == [3, 4]
    last.write_bytes(last.read_bytes()[:-1])
    with pytest.raises(ow.FileError, match=r"t10k-labels.* is damaged"):
        T.load_mnist(tmp_path)
    last.unlink()
    with pytest.raises(ow.FileError, match="must have one file like t10k-labels-idx1-ubyte"):
        T.load_mnist(tmp_path)
