"""Rotary position embeddings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import float_dtype, refuse_complex, widened


@ow.composite
def rotary_embedding(
    x: Tensor,
    positions: Tensor | None = None,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    features: Any = None,
) -> Tensor:
    """Turns pair k of each token's features by position / base**(2 k / features), on (..., tokens, features).

    `positions` broadcasts to (..., tokens), and is 0, 1, 2 and so on by default. A pair is feature k of each
    half, or with `interleaved` two neighbours. With `features`, only so many turn and the rest stay.
    """
    if x.ndim < 2:
        raise ValueError("x must have the axes tokens and features")
    if not base > 0:
        raise ValueError(f"base must be positive, not {base}")
    turned = x.shape[-1] if features is None else features
    pairs = ow.size_from(_pairs, turned, x.shape[-1])
    positions = ow.positions((x.shape[-2],)) if positions is None else positions
    refuse_complex(x.dtype, positions.dtype)
    wide, axis = widened(x), -1 if interleaved else -2
    # In float32, the angles of a long sequence would keep few digits.
    rates = np.float64(base) ** (ow.astype(ow.positions((pairs,)), np.float64) / -pairs)
    angles = ow.expand_dims(ow.astype(positions, np.float64)[..., None] * rates, axis)
    cos, sin = (ow.astype(wave(angles), wide.dtype) for wave in (ow.cos, ow.sin))
    signs = np.array([-1, 1] if interleaved else [[-1], [1]], wide.dtype)
    paired = ow.reshape(wide[..., :turned], (*x.shape[:-1], *((pairs, 2) if interleaved else (2, pairs))))
    y = paired * ow.broadcast_to(cos, paired.shape) + ow.flip(paired, axis) * (sin * signs)
    y = ow.reshape(y, (*x.shape[:-1], turned))
    return ow.astype(y if features is None else ow.concatenate([y, wide[..., turned:]], -1), float_dtype(x))


@ow.size_function
def _pairs(turned: int, features: int) -> int:
    if turned % 2 or not 0 <= turned <= features:
        raise ValueError(f"an even number of the {features} features must turn, not {turned}")
    return turned // 2


@rotary_embedding.shape
def _(x: Tensor, *_positions: Any, **_attrs: Any) -> ow.Spec:
    return ow.Spec(x.shape, float_dtype(x))


@rotary_embedding.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, positions = rng.normal(size=(2, 3, 4)), np.array([5, 0, 2])
    y = x.view(complex) * np.exp(1j * positions[:, None] * [1, 0.1])
    yield Sample(x, positions, base=100.0, interleaved=True, expect=y.view(float))
