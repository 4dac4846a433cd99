"""All that touches `numba.cuda`, whether that is a GPU or its simulator."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.backend import BFLOAT16, DeviceError


class Limits(NamedTuple):
    threads: int  # of a block
    blocks: int  # of a launch; kernels loop over any more
    busy: int  # threads that it takes to keep the device busy


GPU = Limits(threads=256, blocks=1 << 16, busy=1 << 16)
SIMULATOR = Limits(threads=4, blocks=2, busy=16)  # there, each thread is one of Python's


def module(name: str = "") -> Any:
    """Return `numba.cuda`, or one of its modules."""
    if importlib.util.find_spec("numba_cuda") is None:
        raise DeviceError("the device cuda needs numba-cuda: install opweave with the extra [cuda]")
    return importlib.import_module(f"numba.cuda.{name}".rstrip("."))


@functools.cache
def simulated() -> bool:
    return bool(module("core.config").ENABLE_CUDASIM)


def limits() -> Limits:
    return SIMULATOR if simulated() else GPU


@functools.cache
def require() -> None:
    if not simulated() and not module().is_available():
        raise DeviceError(
            "the device cuda needs an NVIDIA GPU and its driver, and found none; "
            "NUMBA_ENABLE_CUDASIM=1 runs a simulator instead"
        )


@functools.cache
def stream() -> Any:
    """Return the one stream of the process. Every call ends by waiting for it."""
    return module().stream()


def storage_dtype(dtype: Any) -> np.dtype:
    """Return the dtype of an array on the device. Kernels see a bfloat16 as its bits."""
    return np.dtype(np.uint16 if dtype == BFLOAT16 else dtype)


def allocate(shape: Sequence[int], dtype: Any) -> Any:
    try:
        return module().device_array(tuple(shape), storage_dtype(dtype), stream=stream())
    except Exception as error:
        if "OUT_OF_MEMORY" not in str(error):
            raise
        size = math.prod(shape) * np.dtype(dtype).itemsize / 2**30
        raise MemoryError(f"the GPU has no room for another {size:.1f} GiB") from None


def address_of(array: Any) -> int:
    return array.ctypes.data if simulated() else array.__cuda_array_interface__["data"][0]


def at(address: int, shape: Sequence[int], dtype: np.dtype, owner: Any) -> Any:
    """Return a contiguous array in memory that `owner` keeps alive."""
    if not math.prod(shape):
        return allocate(shape, dtype)
    dtype = storage_dtype(dtype)
    if simulated():
        memory: Any = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
        memory.owner = owner
        return module("simulator.cudadrv.devicearray").FakeCUDAArray(
            np.frombuffer(memory, dtype).reshape(shape)
        )
    interface = {"shape": tuple(shape), "typestr": dtype.str, "data": (address, False), "version": 3}
    return module().from_cuda_array_interface(interface, owner)


def upload(target: Any, array: np.ndarray) -> None:
    """`target` is flat, as is every array that is copied."""
    if array.size:
        flat = array.reshape(-1).view(storage_dtype(array.dtype))
        target.copy_to_device(flat if flat.flags.writeable else flat.copy(), stream=stream())


def uploaded(array: np.ndarray) -> Any:
    upload(target := allocate((array.size,), array.dtype), array)
    return target


def download(source: Any, array: np.ndarray) -> np.ndarray:
    if array.size:
        source.copy_to_host(array.reshape(-1).view(storage_dtype(array.dtype)), stream=stream())
        stream().synchronize()
    return array


def copy(target: int, source: int, nbytes: int) -> None:
    """Copy between two addresses on the device, without waiting."""
    if nbytes and target != source:
        to, origin = (at(address, (nbytes,), np.dtype(np.uint8), None) for address in (target, source))
        to.copy_to_device(origin, stream=stream())


def launcher(kernel: Any, blocks: Any, threads: Any) -> Callable[..., None]:
    if simulated():  # whose kernels keep only their last configuration
        return lambda *arguments: kernel[blocks, threads](*arguments)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size.*")  # small tensors are the user's business
        return kernel[blocks, threads, stream()]


def mark() -> Any:
    """Return an event after all that has been launched."""
    event = module().event()
    event.record(stream())
    return event


def seconds_between(first: Any, second: Any) -> float:
    second.synchronize()
    return max(first.elapsed_time(second), 0) / 1e3
