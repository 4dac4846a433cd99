"""What a jitted import returns: NumPy arrays on which a program that expects JAX's arrays still works.

Making a real `jax.Array` takes over 2 µs, which for a tree of many leaves is longer than computing it.
"""

from __future__ import annotations

from typing import Any, Self

import jax
import numpy as np
from jax._src.dtypes import register_canonicalize_value_handler
from jax._src.literals import TypedNdArray


class Array(np.ndarray):
    """A NumPy array with the methods of `jax.Array` that programs call on results."""

    __slots__ = ()

    @property
    def at(self) -> Any:
        return jax.numpy.asarray(self).at

    def __getitem__(self, index: Any) -> Any:
        try:
            return super().__getitem__(index)
        except (jax.errors.TracerArrayConversionError, jax.errors.TracerIntegerConversionError):
            return jax.numpy.asarray(self)[index]

    def block_until_ready(self) -> Self:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return round(jax.numpy.asarray(self), digits)

    def devices(self) -> set[Any]:
        return {jax.devices("cpu")[0]}

    def _rebinds(self, _other: Any) -> Any:
        """Have `x += y` mean `x = x + y`, as in JAX, where other names for the array keep its value."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _rebinds
    __imatmul__ = __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _rebinds

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A checkpoint must open without opweave."""
        return np.asarray(self).__reduce_ex__(protocol)


class WeakArray(TypedNdArray, Array):
    """One whose dtype is weak, so that it acts as in JAX when it is passed on."""

    __slots__ = ()


register_canonicalize_value_handler(WeakArray, lambda array: TypedNdArray(array, array.aval))
