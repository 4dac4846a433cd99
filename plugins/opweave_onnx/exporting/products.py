"""Rules for matrix products, convolution and pooling. ONNX's have their channels first."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.reductions import summed_to
from opweave_onnx.exporting.rules import native, rule, select, widened


@rule("matmul")
def _(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return native("MatMul", y, a, b)


@rule("matmul_gradient_a", "matmul_gradient_b")
def _(y: Tensor, a: Tensor, b: Tensor, dy: Tensor) -> Tensor | None:
    if min(a.ndim, b.ndim) < 2:
        return None
    if y.op.name.endswith("a"):
        product = dy @ b.mT
    elif b.ndim == 2:
        rows = a.size // a.shape[-1]
        product = ow.reshape(a, (rows, a.shape[-1])).mT @ ow.reshape(dy, (rows, dy.shape[-1]))
    else:
        product = a.mT @ dy
    return product if product.shape == y.shape else summed_to(product, y.shape)


def _sliding(shape: Any, sizes: Any, strides: Any, dilations: Any, padding: Any) -> dict[str, Any]:
    """Return the attributes that ONNX's convolution and pooling share."""
    slides = ow.array.windows(shape, sizes, strides, dilations, padding)
    attrs: dict[str, Any] = {
        "kernel_shape": [int(s.size) for s in slides],
        "strides": [s.stride for s in slides],
    }
    if any(slide.dilation > 1 for slide in slides):
        attrs["dilations"] = [slide.dilation for slide in slides]
    if not isinstance(padding, str) or padding.upper() == "VALID":
        pixel = ow.array.windows((1,) * len(shape), 1, 1, 1, padding)  # which grows by just the padding
        return attrs | {"pads": [s.before for s in pixel] + [s.count - 1 - s.before for s in pixel]}
    totals = [
        (s.count - 1) * s.stride + (s.size - 1) * s.dilation + 1 - n
        for s, n in zip(slides, shape[1:-1], strict=True)
    ]
    if not all(isinstance(total, int) for total in totals):
        return attrs | {"auto_pad": "SAME_UPPER"}
    return attrs | {"pads": [max(n, 0) // 2 for n in totals] + [(max(n, 0) + 1) // 2 for n in totals]}


def _on_image(name: str, shape: Any, x: Tensor, *others: Tensor, **attrs: Any) -> Tensor:
    spec = ow.Spec([shape[0], shape[-1], *shape[1:-1]], x.dtype)
    first, last = (0, x.ndim - 1, *range(1, x.ndim - 1)), (0, *range(2, x.ndim), 1)
    return ow.transpose(native(name, spec, ow.transpose(x, first), *others, **attrs), last)


def _outputs_first(filter: Tensor) -> Tensor:
    return ow.transpose(filter, (filter.ndim - 1, filter.ndim - 2, *range(filter.ndim - 2)))


@rule("conv1d", "conv2d", "conv3d", "convolve")
def _(
    y: Tensor, x: Tensor, filter: Tensor, *, strides: Any, padding: Any, dilations: Any, groups: int
) -> Any:
    attrs = _sliding(x.shape, filter.shape[:-2], strides, dilations, padding)
    if "auto_pad" in attrs and ("dilations" in attrs or max(attrs["strides"]) > min(attrs["kernel_shape"])):
        return None  # SAME is not safe to leave to a runtime with these
    x, filter = ow.astype(x, y.dtype), _outputs_first(ow.astype(filter, y.dtype))
    return ow.reshape(
        _on_image("Conv", (*y.shape[: x.ndim - 1], filter.shape[0]), x, filter, group=groups, **attrs),
        y.shape,
    )


@rule("convolve_gradient_x")
def _(
    y: Tensor,
    x: Tensor,
    filter: Tensor,
    dy: Tensor,
    *,
    strides: Any,
    padding: Any,
    dilations: Any,
    groups: int,
) -> Tensor | None:
    attrs = _sliding(x.shape, filter.shape[:-2], strides, dilations, padding)
    if "pads" not in attrs:
        return None
    slides, pads = ow.array.windows(x.shape, filter.shape[:-2], strides, dilations, padding), attrs["pads"]
    extra = [
        (n + pads[k] + pads[k + len(slides)] - (s.size - 1) * s.dilation - 1) % s.stride
        for k, (n, s) in enumerate(zip(x.shape[1:-1], slides, strict=True))
    ]
    if not all(isinstance(n, int) for n in extra):
        return None
    dy, filter = ow.reshape(dy, (*dy.shape[:-2], filter.shape[-1])), _outputs_first(filter)
    return _on_image("ConvTranspose", y.shape, dy, filter, group=groups, output_padding=extra, **attrs)


@rule("max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d")
def _(y: Tensor, x: Tensor, *, window: Any, strides: Any, padding: Any) -> Tensor | None:
    attrs = _sliding(x.shape, window, window if strides is None else strides, 1, padding)
    if "pads" not in attrs or not ow.dtypes.is_float(x.dtype):
        return None
    if y.op.name.startswith("avg"):
        return _on_image("AveragePool", y.shape, x, **attrs)
    # A runtime may skip NaN, and start from the lowest finite number. So a second pool finds those cases.
    kinds = select(ow.isnan(x), 2, ow.astype(x > -math.inf, x.dtype))
    largest, kind = (_on_image("MaxPool", y.shape, image, **attrs) for image in (x, kinds))
    return select(kind == 2, math.nan, select(kind == 0, -math.inf, largest))


@rule("det")
def _(y: Tensor, a: Tensor) -> Tensor:
    a = widened(ow.astype(a, y.dtype))
    return ow.astype(native("Det", ow.Spec(y.shape, a.dtype), a), y.dtype)


@rule("attention_with_totals")
def _(
    _y: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Any = None, *, causal: bool, scale: Any
) -> tuple[Tensor, Tensor]:
    """All scores at once. The op's own blocks depend on the sizes, which may not be known."""
    if key.shape[1] != query.shape[1]:
        key, value = (ow.repeat(x, query.shape[1] // key.shape[1], axis=1) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + ow.astype(mask, scores.dtype)
    if causal:
        scores = ow.where(ow.arange(query.shape[2])[:, None] >= ow.arange(key.shape[2]), scores, -math.inf)
    totals = ow.logsumexp(scores, -1)
    totals = ow.where(totals == -math.inf, 0, totals)
    return ow.exp(scores - totals[..., None]) @ value, totals
