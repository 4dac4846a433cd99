"""Named arrays and metadata in a safetensors file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opweave.errors import FileError
from opweave.files.atomic import AnyPath, replacing

_DOUBLE_COMPLEX = " (complex128)"  # ends the key of an array of pairs, as safetensors lacks that dtype


def write_tensors(
    path: AnyPath, arrays: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    import safetensors.numpy  # noqa: PLC0415 (all else runs without it)

    stored = {}
    for key, array in arrays.items():
        if key == "__metadata__" or key.endswith(_DOUBLE_COMPLEX):
            raise FileError(f"cannot write {path}: the format reserves the name {key}")
        if array.dtype == np.complex128:
            key, array = key + _DOUBLE_COMPLEX, np.stack([array.real, array.imag], -1)
        stored[key] = np.asarray(array, order="C")
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(stored, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def read_tensors(path: AnyPath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    import safetensors  # noqa: PLC0415

    if Path(path).is_fifo():  # opening it may never end
        raise FileError(f"{path} is not a regular file")
    with open(path, "rb"):  # for the usual errors, which name the file
        pass
    arrays = {}
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            for key in file.offset_keys():
                try:
                    arrays[key] = file.get_tensor(key)
                except (TypeError, AttributeError):
                    raise FileError(
                        f"{path}: the tensor {key!r} is {file.get_slice(key).get_dtype()}, "
                        "which NumPy lacks: convert it to float32 first"
                    ) from None
                except ValueError as error:
                    raise FileError(f"{path}: NumPy cannot hold the tensor {key!r} ({error})") from None
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is cut short, damaged, or no safetensors file ({error})") from None
    for key, array in list(arrays.items()):
        if key.endswith(_DOUBLE_COMPLEX) and array.dtype == np.float64 and array.shape[-1:] == (2,):
            arrays[key.removesuffix(_DOUBLE_COMPLEX)] = arrays.pop(key).view(np.complex128)[..., 0]
    return arrays, metadata
