"""JAX's keys and random bits, bit for bit.

The default generator, the partitionable Threefry, is written out. Any other is traced through its own code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax import interpreter
from opweave_jax.errors import UnsupportedError
from opweave_jax.ops.sampling import gamma_sample, threefry, threefry_word
from opweave_jax.primitives.shapes import broadcast, reshaped, result_spec
from opweave_jax.table import primitive
from opweave_jax.tracing import of_equation

_PHILOX_FACTORS, _PHILOX_STEPS, _PHILOX_ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the upper and the lower 32 bits."""
    return ow.astype(x >> 32, np.uint32), ow.astype(x, np.uint32)


def _joined(upper: Tensor, lower: Tensor) -> Tensor:
    return ow.astype(upper, np.uint64) << 32 | ow.astype(lower, np.uint64)


def _as_keys(x: Tensor) -> Tensor:
    """Return the halves of a uint64 along a new last axis."""
    return ow.astype(x[..., None] >> np.array([32, 0], np.uint64), np.uint32)


def _counts(shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    positions = ow.positions(tuple(shape))
    upper, lower = _halves(positions)
    return upper if positions.size > 2**32 else ow.constant(0, np.uint32), lower


def _hashed(op: Any, keys: Tensor, shape: Sequence[int]) -> Tensor:
    """Return, for each key, the hash of each position within `shape`."""
    return op(*(keys[..., word, *[None] * len(shape)] for word in (0, 1)), *_counts(shape))


def _is_default(equation: Any) -> bool:
    return equation.invars[0].aval.dtype._impl.name == "threefry2x32" and equation.ctx.threefry_partitionable


def _for_each(equation: Any, function: Callable[..., Any], *operands: Tensor) -> Tensor:
    """Trace a generator's function of one key's data or of scalars, and map it over their arrays."""
    shape = np.broadcast_shapes(*(atom.aval.shape for atom in equation.invars))

    def mapped(*arrays: Any, **_params: Any) -> Any:
        arrays = tuple(jax.numpy.broadcast_to(x, shape) for x in arrays)
        each = function
        for _ in shape:
            each = jax.vmap(each)
        return each(*(x if x.dtype in ow.dtypes.DTYPES else jax.random.key_data(x) for x in arrays))

    return interpreter.run(of_equation(equation, mapped).traced(), operands)[0]


@primitive("random_wrap", "random_unwrap", "random_clone")
def _(_equation: Any, keys: Tensor) -> Tensor:
    return keys


@primitive("random_seed")
def _(equation: Any, seeds: Tensor) -> Tensor:
    return _for_each(equation, equation.params["impl"].seed, seeds)


@primitive("random_split")
def _(equation: Any, keys: Tensor) -> Tensor:
    shape, generator = equation.params["shape"], equation.invars[0].aval.dtype._impl
    if _is_default(equation):
        return _as_keys(_hashed(threefry, keys, shape))
    return _for_each(equation, lambda key: generator.split(key, shape), keys)


@primitive("random_fold_in")
def _(equation: Any, keys: Tensor, data: Tensor) -> Tensor:
    if _is_default(equation):
        return _as_keys(threefry(keys[..., 0], keys[..., 1], np.uint32(0), data))
    return _for_each(equation, equation.invars[0].aval.dtype._impl.fold_in, keys, data)


@primitive("random_bits")
def _(equation: Any, keys: Tensor) -> Tensor:
    shape, width = equation.params["shape"], equation.params["bit_width"]
    if _is_default(equation):
        return _hashed(threefry if width == 64 else threefry_word, keys, shape)
    generator = equation.invars[0].aval.dtype._impl
    return _for_each(equation, lambda key: generator.random_bits(key, width, shape), keys)


@primitive("threefry2x32")
def _(_equation: Any, *words: Tensor) -> list[Tensor]:
    return list(_halves(threefry(*words)))


@primitive("iota_2x32_shape")
def _(equation: Any) -> list[Tensor]:
    return [broadcast(half, equation.params["shape"]) for half in _counts(equation.params["shape"])]


@primitive("random_gamma")
def _(equation: Any, keys: Tensor, a: Tensor) -> Tensor:
    sampler = of_equation(equation, functools.partial(equation.primitive.impl, use_vmap=True)).traced()
    (sample,) = interpreter.run(sampler, [keys, ow.stop_gradient(a)])
    return gamma_sample(a, sample, equation.params["log_space"])


def _philox(key: Tensor, counts: Sequence[Tensor]) -> list[Tensor]:
    """Return the Philox-4x32 hash of four words, under a key of 64 bits."""
    (a, b, c, d), keys = counts, _halves(key)[::-1]
    for _ in range(_PHILOX_ROUNDS):
        (a_upper, a_lower), (c_upper, c_lower) = (
            _halves(ow.astype(x, np.uint64) * factor)
            for x, factor in zip((a, c), _PHILOX_FACTORS, strict=True)
        )
        a, b, c, d = c_upper ^ b ^ keys[0], c_lower, a_upper ^ d ^ keys[1], a_lower
        keys = keys[0] + _PHILOX_STEPS[0], keys[1] + _PHILOX_STEPS[1]
    return [a, b, c, d]


@primitive("rng_bit_generator")
def _(equation: Any, state: Tensor) -> list[Tensor]:
    """XLA's default on a CPU: Philox. The state is a key and a count, which the key extends to 128 bits."""
    if (algorithm := equation.params["algorithm"].name) not in ("RNG_DEFAULT", "RNG_PHILOX"):
        raise UnsupportedError(f"the algorithm {algorithm} is not supported")
    result = equation.outvars[1].aval
    key, first = ow.unstack(state if state.dtype == np.uint64 else _joined(state[1::2], state[::2]))
    wide = result.dtype == np.uint64
    blocks = -(-result.size // (2 if wide else 4))
    counts = first + ow.astype(ow.positions((blocks,)), np.uint64)
    upper = key + ow.astype(counts < first, np.uint64)
    words = _philox(key, [*_halves(counts)[::-1], *_halves(upper)[::-1]])
    parts = [_joined(words[1], words[0]), _joined(words[3], words[2])] if wide else words
    bits = reshaped(ow.ravel(ow.stack(parts, -1))[: result.size], result.shape)
    after = ow.stack([key, first + blocks])
    return [after if result_spec(equation).dtype == np.uint64 else ow.ravel(_as_keys(after)[:, ::-1]), bits]
