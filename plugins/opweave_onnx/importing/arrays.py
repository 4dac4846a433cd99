"""Reads a model's tensors: inline, sparse, or from files beside it."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweave_onnx.dtypes import dtype_of
from opweave_onnx.importing.limits import Budget, check_rank
from opweave_onnx.library import onnx


class Arrays:
    def __init__(self, path: Path | None, budget: Budget) -> None:
        self.path, self.budget = path, budget
        self._files: set[tuple[int, int]] = set()
        self._verified: set[tuple[Path, str]] = set()

    def dense(self, tensor: Any) -> np.ndarray:
        dtype, shape = dtype_of(tensor.data_type), _shape(tensor.dims)
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._beside(entries.get("location", ""))
        offset, length, status = int(entries.get("offset", 0)), math.prod(shape) * dtype.itemsize, file.stat()
        if int(entries.get("length", length)) != length or not 0 <= offset <= status.st_size - length:
            raise ValueError(f"{entries['location']!r} lacks the {length:,} bytes of {tensor.name!r}")
        if (status.st_dev, status.st_ino) not in self._files:  # its bytes are free, but only once
            self._files.add((status.st_dev, status.st_ino))
            self.budget.bytes += status.st_size
        self.budget.add_bytes(length)
        if (checksum := entries.get("checksum", "").lower()) and (file, checksum) not in self._verified:
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, lambda: hashlib.sha1(usedforsecurity=False))
            if digest.hexdigest() != checksum:
                raise ValueError(f"{entries['location']!r} is damaged: it does not match its checksum")
            self._verified.add((file, checksum))
        return np.fromfile(file, dtype.newbyteorder("<"), math.prod(shape), offset=offset).reshape(shape)

    def sparse(self, tensor: Any) -> np.ndarray:
        values, indices, shape = self.dense(tensor.values), self.dense(tensor.indices), _shape(tensor.dims)
        self.budget.add_bytes(math.prod(shape) * values.itemsize)
        array = np.zeros(shape, values.dtype)
        if indices.ndim == 1:
            array.reshape(-1)[indices] = values
        else:
            array[tuple(indices.T)] = values
        return array

    def inline(self, message: Any) -> None:
        """Put into a part of the model all external data that it names."""
        if not isinstance(message, onnx.TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    for part in value if isinstance(value, Sequence) else [value]:
                        self.inline(part)
        elif message.data_location == onnx.TensorProto.EXTERNAL:
            message.CopyFrom(onnx.numpy_helper.from_array(self.dense(message), message.name))

    def _beside(self, location: str) -> Path:
        if self.path is None:
            raise ValueError("it has external data, so it must be loaded from its path")
        file = (self.path.parent / location).resolve()
        # A download cache links both the model and its data into one other folder.
        cached = self.path.is_symlink() and file.parent == self.path.resolve().parent
        inside = file.is_relative_to(self.path.parent.resolve()) or cached
        if Path(location).is_absolute() or ".." in Path(location).parts or not inside:
            raise ValueError(f"its external data {location!r} lies outside the model's folder")
        if not file.is_file():
            raise ValueError(f"its external data {location!r} is missing, or no regular file")
        return file


def _shape(dims: Any) -> tuple[int, ...]:
    check_rank(len(dims))
    if min(dims, default=0) < 0:
        raise ValueError(f"a tensor has the shape {tuple(dims)}")
    return tuple(dims)
