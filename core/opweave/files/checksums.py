"""The checksums in a safetensors file's metadata. `docs/saving.md` defines them.

They are CRC-32s, which no single flipped bit can get past. There are two entries, so that damage to the key
of one cannot pass for a file that has none.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

OF_TENSORS, OF_HEADER = "opweave.crc32.tensors", "opweave.crc32.header"


class Entry(NamedTuple):
    """What a header says of a tensor. The dtype is NumPy's name for it, if there is one."""

    dtype: str
    shape: tuple[int, ...]


def of_array(array: np.ndarray) -> str:
    return f"{zlib.crc32(array.reshape(-1).view(np.uint8).data):08x}"


def _of_header(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> str:
    """Another tool may add metadata of its own, and store the tensors in another order."""
    ours = {key: text for key, text in metadata.items() if key.startswith("opweave") and key != OF_HEADER}
    text = json.dumps([dict(entries), ours], sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def with_checksums(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> dict[str, str]:
    metadata = {**metadata, OF_TENSORS: " ".join(of_array(arrays[key]) for key in sorted(arrays))}
    entries = {key: Entry(array.dtype.name, array.shape) for key, array in arrays.items()}
    return metadata | {OF_HEADER: _of_header(entries, metadata)}


def verified_checksums(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> dict[str, str] | None:
    """Each tensor's checksum, of which a file may have none. None if the header does not match its own."""
    if OF_TENSORS not in metadata and OF_HEADER not in metadata:
        return {}
    listed = metadata.get(OF_TENSORS, "").split()
    if metadata.get(OF_HEADER) != _of_header(entries, metadata) or len(listed) != len(entries):
        return None
    return dict(zip(sorted(entries), listed, strict=True))
