"""JAX's abstract values and arrays, as opweave's specs and tensors."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax._src.random.prng import PRNGKeyArray
from jax.extend.core import AbstractToken

import opweave as ow
from opweave_jax.errors import UnsupportedError
from opweave_jax.results import WeakArray

_BOOL = np.dtype(bool)


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def dtype_of(dtype: Any) -> np.dtype:
    """Return the dtype of the tensor that holds JAX's values of `dtype`. A float0 is a bool that is false."""
    if dtype in ow.dtypes.DTYPES:
        return ow.as_dtype(dtype)
    if is_key(dtype):
        return np.dtype(np.uint32)
    if dtype == jax.dtypes.float0:
        return _BOOL
    raise UnsupportedError(f"the dtype {dtype} is not supported")


def spec_of(aval: Any) -> ow.Spec:
    """Return the spec of the tensor that holds a value of this type. A token is a bool."""
    if isinstance(aval, AbstractToken):
        return ow.Spec((), _BOOL)
    if not isinstance(aval, jax.core.ShapedArray):
        raise UnsupportedError(f"a value of the type {aval} is not supported")
    if aval.dtype not in ow.dtypes.DTYPES and is_key(aval.dtype):
        return ow.Spec((*aval.shape, *aval.dtype._impl.key_shape), np.uint32)
    return ow.Spec(aval.shape, dtype_of(aval.dtype))


def constant(value: Any, aval: Any) -> ow.Tensor:
    """Return the tensor for a literal or for an array that a function has closed over."""
    return ow.constant(from_array(value, aval))


def from_array(value: Any, aval: Any) -> np.ndarray:
    """Return the array that a tensor holds for one of JAX's values, without a copy where none is needed."""
    if aval.dtype in ow.dtypes.DTYPES:
        return np.asarray(value).astype(aval.dtype, copy=False)
    if is_key(aval.dtype):
        return np.asarray(value._base_array)
    return np.zeros(aval.shape, dtype_of(aval.dtype))


def to_array(array: np.ndarray, aval: Any) -> Any:
    """Undo `from_array`. A weak value stays one, so that it acts as in JAX when it is passed on."""
    if aval.dtype in ow.dtypes.DTYPES:
        return WeakArray(array, aval) if aval.weak_type else array
    return PRNGKeyArray(aval.dtype._impl, array) if is_key(aval.dtype) else np.zeros(aval.shape, aval.dtype)
