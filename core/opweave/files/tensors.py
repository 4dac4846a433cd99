"""Named arrays and metadata in a safetensors file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opweave.errors import FileError
from opweave.files import checksums
from opweave.files.atomic import AnyPath, replacing

_DOUBLE_COMPLEX = " (complex128)"  # ends the key of an array of pairs, as safetensors lacks that dtype
_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64",
    "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64",
    "BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64", "C64": "complex64",
}  # fmt: skip
_LFS_POINTER = b"version https://git-lfs"


def write_tensors(
    path: AnyPath, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None = None
) -> None:
    import safetensors.numpy  # noqa: PLC0415 (all else runs without it)

    stored = {}
    for key, array in arrays.items():
        if key == "__metadata__" or key.endswith(_DOUBLE_COMPLEX):
            raise FileError(f"cannot write {path}: the format reserves the name {key}")
        if array.dtype == np.complex128:
            key, array = key + _DOUBLE_COMPLEX, np.stack([array.real, array.imag], -1)
        stored[key] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(stored, draft, checksums.with_checksums(stored, metadata or {}))
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        _sort_metadata(draft)


def _sort_metadata(path: Path) -> None:
    """The library writes it in a random order, but equal contents should give equal files."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
        file.seek(8)
        file.write(json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode().ljust(length))


class TensorFile:
    """An open file whose header has been verified. Each tensor is read, and verified, when asked for."""

    def __init__(self, path: AnyPath, file: Any) -> None:
        self.path, self._file = path, file
        self.metadata: dict[str, str] = file.metadata() or {}
        self._entries = {key: _entry(file.get_slice(key)) for key in file.offset_keys()}
        if (found := checksums.verified_checksums(self._entries, self.metadata)) is None:
            raise self._changed("its header (the names, dtypes and shapes, and any graph)")
        self._checksums = found
        self.keys = {  # by the tensor's name
            key.removesuffix(_DOUBLE_COMPLEX) if dtype == "float64" and shape[-1:] == (2,) else key: key
            for key, (dtype, shape) in self._entries.items()
        }

    def read(self, name: str) -> np.ndarray:
        key = self.keys[name]
        dtype = self._entries[key].dtype
        if dtype not in _DTYPES.values():
            raise FileError(
                f"{self.path}: the tensor {key!r} is {dtype}, a quantized type that may need a scale: "
                "convert it to float32 first"
            )
        with _naming(self.path):
            try:
                array = self._file.get_tensor(key)
            except ValueError as error:
                raise FileError(f"{self.path}: NumPy cannot hold the tensor {key!r} ({error})") from None
        if self._checksums and checksums.of_array(array) != self._checksums[key]:
            raise self._changed(f"the tensor {name!r}")
        return array if key == name else array.view(np.complex128)[..., 0]

    def _changed(self, part: str) -> FileError:
        return FileError(f"{self.path} is damaged, or was edited: {part} does not match its checksum")


def _entry(tensor: Any) -> checksums.Entry:
    return checksums.Entry(_DTYPES.get(tensor.get_dtype(), tensor.get_dtype()), tuple(tensor.get_shape()))


@contextmanager
def _naming(path: AnyPath) -> Iterator[None]:
    import safetensors  # noqa: PLC0415

    try:
        yield
    except safetensors.SafetensorError as error:
        raise FileError(f"{path} is cut short, damaged, or no safetensors file ({error})") from None


def open_regular(path: AnyPath) -> Any:
    if Path(path).is_fifo() or Path(path).is_char_device():  # opening or reading it may never end
        raise FileError(f"{path} is not a regular file")
    return open(path, "rb")


@contextmanager
def open_tensors(path: AnyPath) -> Iterator[TensorFile]:
    import safetensors  # noqa: PLC0415

    with open_regular(path) as raw:  # for the usual errors too, which name the file
        if raw.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FileError(f"{path} is a Git LFS pointer and not the file itself: run `git lfs pull`")
    with _naming(path):
        # A mapped file would stay resident, and would end the process if it were cut short meanwhile.
        opened = safetensors.safe_open(path, "np", backend="pread")
    with opened as file:
        yield TensorFile(path, file)


def read_tensors(path: AnyPath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    with open_tensors(path) as file:
        return {name: file.read(name) for name in file.keys}, file.metadata
