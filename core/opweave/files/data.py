"""Arrays in `.npy`, `.npz` and safetensors files. Pickles are never read."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opweave.dtypes import BFLOAT16
from opweave.errors import FileError
from opweave.files.atomic import AnyPath, replacing
from opweave.files.tensors import read_tensors, write_tensors

SUFFIXES = (".npy", ".npz", ".safetensors")
_MALFORMED = (
    ValueError,
    EOFError,
    SyntaxError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_arrays(path: AnyPath) -> np.ndarray | dict[str, np.ndarray]:
    """One array, or an archive's by name."""
    if Path(path).suffix.lower() == ".safetensors":
        return read_tensors(path)[0]
    with open(path, "rb") as file:
        if not file.peek(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise FileError(f"{path} is none of {', '.join(SUFFIXES)}; save arrays with numpy.save")
        try:
            found = np.load(file, allow_pickle=False)
            arrays = found if isinstance(found, np.ndarray) else dict(found)
        except _MALFORMED as error:
            cause = "it holds Python objects" if "allow_pickle" in str(error) else error
            raise FileError(f"cannot read {path}: {cause}") from None
    if isinstance(arrays, dict) and not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise FileError(f"{path} is an archive of other things than arrays")
    return arrays


def check_fits(path: AnyPath, count: int) -> str:
    """The suffix of `path`, if it names a format that holds so many arrays."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise FileError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    if suffix == ".npy" and count != 1:
        raise FileError(f"{path} can hold one array, but there are {count}: use .npz or .safetensors")
    return suffix


def write_arrays(path: AnyPath, arrays: Mapping[str, np.ndarray]) -> None:
    suffix = check_fits(path, len(arrays))
    if suffix == ".safetensors":
        write_tensors(path, arrays)
        return
    # NumPy's files would give bfloat16 back as raw bytes. A float32 holds each of its values.
    arrays = {name: a.astype(np.float32) if a.dtype == BFLOAT16 else a for name, a in arrays.items()}
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # numpy.savez would take arrays named `file` or `allow_pickle` for its own arguments.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
