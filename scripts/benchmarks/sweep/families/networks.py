"""Convolution and pooling of sequences and volumes, resizing, norms, rotary embeddings and shared keys."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.sweep.case import Spelled, both
from benchmarks.sweep.inputs import distinct, normal, weights


def _channels_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch gets a view, so the memory has its channels last as ours does."""
    return lambda torch, x, *rest: function(torch.nn.functional, x.movedim(-1, 1), *rest).movedim(1, -1)


def _conv(rank: int) -> Spelled:
    name, axes = f"conv{rank}d", "DHW"[-rank:]
    return Spelled(
        lambda ow, x, w: getattr(ow.nn, name)(x, w),
        jax=lambda jax, x, w: jax.lax.conv_general_dilated(
            x, w, (1,) * rank, "SAME", dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C")
        ),
        torch=_channels_last(lambda nn, x, w: getattr(nn, name)(x, w.movedim((-1, -2), (0, 1)), padding=1)),
        tf=lambda tf, x, w: tf.nn.convolution(x, w, padding="SAME"),
    )


def _pool(kind: str, rank: int) -> Spelled:
    name, window = f"{kind}_pool{rank}d", (1, *(2,) * rank, 1)

    def on_jax(jax: Any, x: Any) -> Any:
        if kind == "max":
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, window, "VALID")
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, window, window, "VALID") / 2**rank

    return Spelled(
        lambda ow, x: getattr(ow.nn, name)(x, 2),
        jax=on_jax,
        torch=_channels_last(lambda nn, x: getattr(nn, name)(x, 2)),
        tf=lambda tf, x: getattr(tf.nn, name)(x, 2, 2, "VALID"),
    )


def _resize(method: str, side: int, antialias: bool = False) -> Spelled:
    mode = "nearest-exact" if method == "nearest" else f"bi{method}"
    peers = {
        "jax": lambda jax, x: jax.image.resize(x, (len(x), side, side, x.shape[-1]), method, antialias),
        "torch": _channels_last(lambda nn, x: nn.interpolate(x, side, mode=mode, antialias=antialias)),
    }
    return Spelled(lambda ow, x: ow.nn.resize(x, side, method, antialias), **peers)


def _jax_group_norm(jax: Any, x: Any, scale: Any, offset: Any) -> Any:
    return jax.nn.standardize(x.reshape(*x.shape[:-1], 8, -1), (1, 2, 4)).reshape(x.shape) * scale + offset


def _rotated(library: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    angles = library.arange(x.shape[-2])[:, None] * 1e4 ** (-library.arange(half) / half)
    (a, b), cos, sin = (x[..., :half], x[..., half:]), library.cos(angles), library.sin(angles)
    return library.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


_GROUP_NORM = Spelled(
    lambda ow, x, scale, offset: ow.nn.group_norm(x, scale, offset, 8),
    jax=_jax_group_norm,
    torch=_channels_last(lambda nn, x, scale, offset: nn.group_norm(x, 8, scale, offset)),
)
_RMS_NORM = Spelled(
    lambda ow, x, scale: ow.nn.rms_norm(x, scale),
    jax=lambda jax, x, scale: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale,
    torch=lambda torch, x, scale: torch.nn.functional.rms_norm(x, scale.shape, scale, 1e-5),
)
_ROTARY = Spelled(
    lambda ow, x: ow.nn.rotary_embedding(x), jax=lambda jax, x: _rotated(jax.numpy, x), torch=_rotated
)
_GROUPED = Spelled(
    lambda ow, *qkv: ow.nn.attention(*qkv, causal=True),
    jax=lambda jax, *qkv: jax.nn.dot_product_attention(
        *(x.swapaxes(1, 2) for x in qkv), is_causal=True
    ).swapaxes(1, 2),
    torch=lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(
        *qkv, is_causal=True, enable_gqa=True
    ),
)

CASES = [
    both("conv1d", _conv(1), normal(16, 500, 64), weights(3, 64, 64)),
    both("conv3d", _conv(3), normal(2, 16, 16, 16, 32), weights(3, 3, 3, 32, 32)),
    both("conv3d", _conv(3), normal(1, 24, 24, 24, 16), weights(3, 3, 3, 16, 32)),
    both("conv3d", _conv(3), normal(1, 6, 6, 6, 4), weights(3, 3, 3, 4, 8)),
    *(both(f"{kind} pool1d", _pool(kind, 1), distinct(16, 500, 64)) for kind in ("max", "avg")),
    *(both(f"{kind} pool3d", _pool(kind, 3), distinct(4, 16, 16, 16, 32)) for kind in ("max", "avg")),
    *(
        both(f"resize {method} x2", _resize(method, 64), normal(8, 32, 32, 32))
        for method in ("nearest", "linear")
    ),
    both("resize linear x2", _resize("linear", 224), normal(4, 112, 112, 3)),
    both("resize linear x2", _resize("linear", 16), normal(1, 8, 8, 4)),
    both("resize cubic antialiased", _resize("cubic", 96, True), normal(4, 256, 256, 3)),
    *(
        both("group norm", _GROUP_NORM, normal(*shape), *[normal(shape[-1])] * 2)
        for shape in [(8, 32, 32, 64), (8, 32, 32, 24), (1, 64, 64, 128), (2, 8, 8, 32)]
    ),
    *(both("rms norm", _RMS_NORM, normal(*shape), normal(shape[-1])) for shape in [(1024, 512), (8, 64)]),
    both("rotary embedding", _ROTARY, normal(4, 8, 256, 64)),
    both("grouped-query attention", _GROUPED, normal(4, 8, 128, 64), *[normal(4, 2, 128, 64)] * 2),
]
