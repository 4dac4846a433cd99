"""Scaled dot-product attention, and the fused layers that `torch.nn` uses for inference.

With dropout, or with a mask that needs a gradient, PyTorch spells attention out in products and a softmax.
"""

from __future__ import annotations

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.activations import masked_softmax
from opweave_torch.operators.normalization import layer_norm
from opweave_torch.operators.operands import widened
from opweave_torch.operators.products import linear
from opweave_torch.table import operator


def _refuse_dropout(rate: Any) -> None:
    if isinstance(rate, Tensor) or rate:
        raise UnsupportedError("the fused attention has no dropout")


@operator("aten._scaled_dot_product_flash_attention_for_cpu.default")
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rate: Any,
    causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Any = None,
) -> Any:
    _refuse_dropout(rate)
    query, scale = _scaled(widened(query), scale)
    return ow.nn.attention_with_totals(query, widened(key), widened(value), attn_mask, causal, scale)


@operator("aten._scaled_dot_product_flash_attention_for_cpu_backward.default")
def _(
    upstream: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    y: Tensor,
    log_totals: Tensor,
    rate: Any,
    causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Any = None,
) -> Any:
    _refuse_dropout(rate)
    query, number = _scaled(widened(query), scale)
    tensors = map(
        widened, (upstream, query, key, value, ow.vecdot(widened(upstream), widened(y)), log_totals)
    )
    dquery, dkey, dvalue = ow.nn.attention_gradients(*tensors, attn_mask, causal, number)
    return dquery if number is scale else _scaled(dquery, scale)[0], dkey, dvalue


def _scaled(query: Tensor, scale: Any) -> tuple[Tensor, float | None]:
    """A scale that is known only at run time cannot be an attribute, so the queries take it in."""
    return (query, scale) if scale is None or isinstance(scale, int | float) else (query * scale, 1.0)


def _by_head(x: Tensor, heads: int) -> Tensor:
    return ow.swapaxes(ow.reshape(x, (*x.shape[:-1], heads, x.shape[-1] // heads)), -2, -3)


@operator("aten._native_multi_head_attention.default")
def _multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    hidden: Tensor | None,
    with_weights: bool,
    averaged: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:
    projections = zip((query, key, value), ow.split(in_weight, 3), ow.split(in_bias, 3), strict=True)
    queries, keys, values = (_by_head(widened(linear(*parts)), heads) for parts in projections)
    scores = queries @ keys.mT * (width // heads) ** -0.5
    weights = ow.nn.softmax(scores) if hidden is None else masked_softmax(scores, hidden, -1, mask_type)
    mixed = weights @ values if with_weights or hidden is not None else ow.nn.attention(queries, keys, values)
    y = linear(ow.reshape(ow.swapaxes(mixed, -2, -3), query.shape), out_weight, out_bias)
    return y, None if not with_weights else ow.mean(weights, -3) if averaged else weights


@operator("aten._transformer_encoder_layer_fwd.default")
def _(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    with_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_offset: Tensor,
    second_scale: Tensor,
    second_offset: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    hidden: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    def attended(x: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return _multi_head(x, x, x, width, heads, *weights, hidden, False, False, mask_type)[0]

    def fed_forward(x: Tensor) -> Tensor:
        activation = ow.nn.gelu if with_gelu else ow.nn.relu
        return linear(activation(linear(x, up_weight, up_bias)), down_weight, down_bias)

    blocks = (attended, first_scale, first_offset), (fed_forward, second_scale, second_offset)
    for block, scale, offset in blocks:
        if norm_first:
            x = x + block(layer_norm(x, [width], scale, offset, epsilon)[0])
        else:
            x = layer_norm(x + block(x), [width], scale, offset, epsilon)[0]
    return x
