"""From a printed kernel to one that can be launched. Equal ones are compiled once in a process."""

from __future__ import annotations

import functools
import linecache
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import backend
from opweave.backend import BFLOAT16, DTYPES, FLOAT32, KernelError, Scalar, cache, fingerprint, is_bool
from opweave_cuda import driver, halves, scalars
from opweave_cuda.calls import Body
from opweave_cuda.source import KernelSource

_printed: dict[str, Callable[..., None]] = {}
_kernels: dict[Callable[..., None], Any] = {}
_functions: dict[tuple[type, str, np.dtype], Any] = {}
_lock = threading.Lock()


def compiled(source: KernelSource) -> Any:
    function = python_function(source)
    with _lock:
        if function not in _kernels:
            try:
                _kernels[function] = driver.module().jit(
                    *([] if driver.simulated() else [signature(source)])
                )(function)
            except Exception as error:
                raise explained(source, error) from error
        return _kernels[function]


def signature(source: KernelSource) -> tuple[Any, ...]:
    types, from_dtype = driver.module("types"), driver.module("np.numpy_support").from_dtype
    arrays = (
        types.Array(from_dtype(driver.storage_dtype(dtype)), len(shape), "C")
        for _, dtype, shape in source.arguments
    )
    return (types.Array(types.int64, 1, "C"), types.int64, *arrays)


def explained(source: KernelSource, error: Exception) -> KernelError:
    used = [value for value in source.globals.values() if isinstance(value, Scalar | Body)]
    at_fault = next((one for one in used if one.function.__code__.co_filename in str(error)), None)
    if at_fault is None:
        return KernelError(
            f"numba-cuda cannot compile the kernel of {', '.join(one.op for one in used)}: {error}"
        )
    return KernelError(
        f"on cuda, {backend.numba_bridge().short_message(at_fault.op, at_fault.function, error)}"
    )


def python_function(source: KernelSource) -> Callable[..., None]:
    described = (
        fingerprint((v.function, v.dtype)) if isinstance(v, Scalar | Body) else fingerprint(v)
        for v in source.globals.values()
    )
    key = cache.digest(
        source.text, repr([(dtype, len(shape)) for _, dtype, shape in source.arguments]), *described
    )
    if key not in _printed:
        space, name = (
            _names() | {name: _usable(value) for name, value in source.globals.items()},
            f"<opweave {key}>",
        )
        linecache.cache[name] = len(source.text), None, source.text.splitlines(keepends=True), name
        exec(compile(source.text, name, "exec"), space)
        _printed[key] = space["kernel"]
    return _printed[key]


def _usable(value: Any) -> Any:
    if not isinstance(value, Scalar | Body):
        return value
    key = type(value), fingerprint(value.function), value.dtype
    if key not in _functions:
        make = scalars.scalar_function if isinstance(value, Scalar) else scalars.kernel_body
        _functions[key] = make(value.function, value.dtype)
    return _functions[key]


@functools.cache
def _names() -> dict[str, Any]:
    """Return each dtype as a conversion, and as what an array is declared with."""
    types = driver.module("types")
    names = {"cuda": driver.module(), "__name__": __name__}
    for function in (halves.bfloat16_bits, halves.bfloat16_value):
        names[function.__name__] = scalars.scalar_function(function, FLOAT32)
    for dtype in DTYPES - {BFLOAT16}:
        type = getattr(types, "boolean" if is_bool(dtype) else dtype.name)
        names[f"{dtype.name}_type"] = dtype if driver.simulated() else type
        if not is_bool(dtype):
            names[dtype.name] = functools.partial(_converted, dtype) if driver.simulated() else type
    return names


def _converted(dtype: np.dtype, value: Any) -> Any:
    """Convert a value as a GPU does: integers wrap, and nothing warns."""
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype)[()]
