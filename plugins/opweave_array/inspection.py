"""What `__array_namespace_info__()` tells about this implementation of the array API standard."""

from typing import Any

import numpy as np

import opweave as ow

_STANDARD_DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
)
_DEFAULTS = {
    "real floating": np.float32,
    "complex floating": np.complex64,
    "integral": np.int64,
    "indexing": np.int64,
}


def _is_usable(device: str) -> bool:
    try:
        ow.registry.require_device(device)
    except (ow.DeviceError, ow.PluginError):
        return False
    return True


def _check(device: str | None) -> None:
    if device is not None:
        ow.registry.require_device(device)


class NamespaceInfo:
    """Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> None:
        """None: a tensor that names no device runs on that of the function that computes it."""

    def devices(self) -> list[str]:
        return list(filter(_is_usable, ow.registry.entries(ow.registry.DEVICES)))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, np.dtype]:
        _check(device)
        return {kind: np.dtype(dtype) for kind, dtype in _DEFAULTS.items()}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, np.dtype]:
        _check(device)
        every = map(np.dtype, _STANDARD_DTYPES.split())
        return {dtype.name: dtype for dtype in every if kind is None or np.isdtype(dtype, kind)}
