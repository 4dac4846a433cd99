"""Arrays in a GPU's memory, taken from and lent to other libraries without a copy."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from opweave.backend import Device, DeviceArray, device_named, dlpack
from opweave_cuda import driver

_CUDA = 2  # among DLPack's kinds of device
_GPU_MEMORY = (_CUDA, 13)  # plain and managed


class CudaArray(DeviceArray):
    """A contiguous array on the GPU. PyTorch, CuPy and JAX take it as it is, and `numpy()` fetches it."""

    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype, owner: Any) -> None:
        self.address, self.shape, self.dtype, self.owner = address, shape, dtype, owner

    @property
    def device(self) -> Device:
        return device_named("cuda")

    def flat(self) -> Any:
        return driver.at(self.address, (self.size,), self.dtype, self.owner)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False), "version": 3}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0 if driver.simulated() else int(driver.module().get_current_device().id)

    def __dlpack__(
        self, *, dl_device: Any = None, copy: bool | None = None, **_stream_and_version: Any
    ) -> Any:
        """NumPy makes the capsule, from an array that nothing reads. The call that made ours has ended."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a CudaArray is lent only as it is; numpy() copies it")
        memory: Any = (ctypes.c_char * (self.size * self.dtype.itemsize)).from_address(self.address)
        memory.owner = self
        capsule = dlpack.lend(np.ndarray(self.shape, self.dtype, memory))
        dlpack.tensor_in(capsule).device = self.__dlpack_device__()
        return capsule

    def __repr__(self) -> str:
        return f"<CudaArray {self.shape} {self.dtype}>"


def is_on_gpu(value: Any) -> bool:
    return _has_dlpack_on_gpu(value) or getattr(value, "__cuda_array_interface__", None) is not None


def _has_dlpack_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _GPU_MEMORY


def borrowed(value: Any) -> CudaArray:
    """Return any library's array on the GPU, in place."""
    if isinstance(value, CudaArray):
        return value
    if _has_dlpack_on_gpu(value):
        capsule = value.__dlpack__()  # which frees the tensor when it is dropped, as nobody consumes it
        found = dlpack.tensor_in(capsule)
        dtype, shape = found.dtype, tuple(found.shape[: found.rank])
        strides = [n * dtype.itemsize for n in found.strides[: found.rank]] if found.strides else None
        return _contiguous(CudaArray((found.data or 0) + found.offset, shape, dtype, capsule), strides)
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("a masked array has no value at its masked places")
    array = CudaArray(interface["data"][0], tuple(interface["shape"]), np.dtype(interface["typestr"]), value)
    return _contiguous(array, interface.get("strides"))


def _contiguous(array: CudaArray, strides: Any) -> CudaArray:
    for axis, stride in enumerate(strides or () if array.size else ()):
        if array.shape[axis] > 1 and stride != math.prod(array.shape[axis + 1 :]) * array.dtype.itemsize:
            raise ValueError("an array on the GPU is read in place, so it must be contiguous")
    return array
