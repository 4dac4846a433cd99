"""Keys: two uint64 that stand where a stream's key and count would.

Like a jitted function, these give NumPy arrays unless they get a tensor or are being traced. So a Python loop
that splits a key and hands it to a jitted function runs compiled code, and builds no growing graph.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.conversions import astype
from opweave_math.hashing import random_bits

_Arguments = ParamSpec("_Arguments")

# The first digits of π's fraction. Each way to derive a key has its own, so none repeats another's keys.
_FROM_SEED, _SPLIT, _FOLDED = np.array(
    [
        [0x243F6A8885A308D3, 0x13198A2E03707344],
        [0xA4093822299F31D0, 0x082EFA98EC4E6C89],
        [0x452821E638D01377, 0xBE5466CF34E90C6C],
    ],
    np.uint64,
)


def key(seed: Any) -> Any:
    """The key for an integer `seed`: two uint64. A draw with `key=` depends on nothing else."""
    return _derive(np.zeros(2, np.uint64), _number("key", "seed", seed), _FROM_SEED)


def split(key: Any, num: Any = 2) -> Any:
    """New keys of shape `(num, 2)`, independent of each other and of `key`. `num` may also be a shape."""
    sizes = tuple(num) if isinstance(num, tuple | list) else (num,)
    if any(not isinstance(size, ow.Size | Tensor) and ow.as_size(size) < 0 for size in sizes):
        raise ValueError(f"random.split: num must not be negative, but is {num}")
    key = _checked("split", key)
    if any(isinstance(value, ow.Size | Tensor) or ow.is_dynamic(value) for value in (key, *sizes)):
        return _children(key, ow.positions(sizes), _SPLIT)
    return _compiled_children(key, np.arange(math.prod(sizes)).reshape(sizes), _SPLIT)


def fold_in(key: Any, data: Any) -> Any:
    """A new key for each integer `data`, such as the number of a step, independent of `key` and the rest."""
    return _derive(_checked("fold_in", key), _number("fold_in", "data", data), _FOLDED)


def stream_for(name: str, key: Any) -> Tensor:
    """The two words that the sampler `name` draws from: the caller's key, or else a new stream."""
    return ow.RandomStream() if key is None else ow.as_tensor(_checked(name, key))


def sampler(function: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    """Refuse a key that is given by position, as JAX takes it. It would pass for a parameter."""

    @functools.wraps(function)
    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        if "key" not in kwargs and any(map(_looks_like_keys, args)):
            raise TypeError(
                f"random.{function.__name__}: as in NumPy, the parameters come first; give the key as key= "
                "and the shape as size=. Pairs of uint64 that are no key can be given by name"
            )
        return function(*args, **kwargs)

    return checked


def _looks_like_keys(value: Any) -> bool:
    if not isinstance(value, Tensor | np.ndarray) or value.dtype != np.uint64 or not value.shape:
        return False
    return value.shape[-1] == 2 and (isinstance(value, Tensor) or bool((value >> 32).any()))


def _checked(name: str, key: Any) -> Any:
    key = key if isinstance(key, Tensor) else ow.as_array(key)
    if key.dtype != np.uint64 or key.shape == ():
        raise TypeError(
            f"random.{name}: a key is two uint64, as from ow.random.key(seed), not {key.dtype} {key.shape}"
        )
    if key.shape is None or (key.ndim == 1 and not isinstance(key.shape[0], int)):
        return ow.reshape(key, (2,))
    if key.shape != (2,):
        raise ValueError(
            f"random.{name}: takes one key, of shape (2,), not {key.shape}; for several use ow.vmap"
        )
    return key


def _number(name: str, role: str, value: Any) -> Any:
    """An integer modulo 2**64, so that its dtype makes no difference."""
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise OverflowError(f"random.{name}: {role} must fit 64 bits, but is {value}")
        return np.array(value % 2**64, np.uint64)
    value = ow.as_tensor(value) if isinstance(value, Tensor | ow.Size) else ow.as_array(value)
    if not ow.dtypes.is_integer(value.dtype):
        raise TypeError(f"random.{name}: {role} must be an integer, not {value.dtype}")
    return ow.as_tensor(value, np.int64) if isinstance(value, Tensor) else value


def _children(parent: Any, numbers: Any, salt: Any) -> Tensor:
    """A key for each of `numbers`. Each word depends on both of the parent's, so chains keep 128 bits."""
    parent = ow.as_tensor(parent)
    return random_bits(astype(numbers, np.uint64)[..., None], parent + salt, parent[::-1])


_compiled_children = ow.jit(_children)


def _derive(parent: Any, numbers: Any, salt: np.ndarray) -> Any:
    # `jit` would compute a variable's keys now, which an update needs as a graph.
    lazy = isinstance(parent, Tensor) or isinstance(numbers, Tensor)
    return (_children if lazy else _compiled_children)(parent, numbers, salt)
