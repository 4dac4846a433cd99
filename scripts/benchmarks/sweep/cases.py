"""The table of the sweep. The cases of the libraries of ops come from `families`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from benchmarks.engines.engine import Array
from benchmarks.sweep import families
from benchmarks.sweep.case import Case, Line, both, forward, random
from benchmarks.sweep.engines.primitives import Primitives
from benchmarks.sweep.inputs import (
    Input,
    distinct,
    double,
    filters,
    held,
    images,
    indices,
    normal,
    positive,
    weights,
)


def _chain(e: Primitives, x: Array, y: Array) -> Array:
    return (x * y + 0.5) * e.nn.relu(x) - y * y


def _scale_and_shift(e: Primitives, x: Array, scale: Array, offset: Array) -> Array:
    return x * scale + offset


def _product(e: Primitives, a: Array, b: Array) -> Array:
    return a @ b


def _sum(axis: int | tuple[int, ...]) -> Callable[..., Array]:
    return lambda e, x: e.xp.sum(x, axis=axis)


def _transpose(*axes: int) -> Callable[..., Array]:
    return lambda e, x: e.transpose(x, axes)


def _conv(stride: int = 1, dilation: int = 1) -> Callable[..., Array]:
    return lambda e, x, w: e.dilated_conv(x, w, stride, dilation)


def _softmax(axis: int) -> Callable[..., Array]:
    return lambda e, x: e.softmax(x, axis)


def _layer_norm(e: Primitives, x: Array, scale: Array, offset: Array) -> Array:
    return e.scaled_layer_norm(x, scale, offset)


def _batch_norm(e: Primitives, x: Array, scale: Array, offset: Array) -> Array:
    return e.batch_norm(x, scale, offset)


def _mlp(e: Primitives, x: Array, *parameters: Array) -> Array:
    for first in range(0, len(parameters), 2):
        x = e.dense(e.nn.relu(x) if first else x, parameters[first], parameters[first + 1])
    return x


def _convnet(e: Primitives, x: Array, *parameters: Array) -> Array:
    for w in parameters[:2]:
        x = e.max_pool(e.nn.relu(e.conv(x, w, 1)))
    return _mlp(e, e.flatten(x), *parameters[2:])


def _layers(*widths: int) -> list[Input]:
    return [one for i, width in enumerate(widths[1:]) for one in (weights(widths[i], width), normal(width))]


# A convolution with a stride has an odd side, so that SAME pads both ends alike, as PyTorch must.
CASES = [
    forward("elementwise add one", lambda e, x: x + 1, normal(4)),
    both("elementwise chain", _chain, normal(32, 100), normal(32, 100)),
    both("elementwise chain", _chain, normal(2048, 1024), normal(2048, 1024)),
    forward(
        "elementwise where", lambda e, x, y: e.where(x > y, x, 2 * y), normal(999, 333), normal(999, 333)
    ),
    forward("elementwise exp", lambda e, x: e.math.exp(x), normal(1024, 1024)),
    forward("elementwise log", lambda e, x: e.math.log(x), positive(1024, 1024)),
    both("elementwise tanh", lambda e, x: e.math.tanh(x), normal(1024, 1024)),
    both("elementwise sin", lambda e, x: e.math.sin(x), normal(1023, 257)),
    forward("elementwise sigmoid", lambda e, x: e.nn.sigmoid(x), normal(1023, 257)),
    forward("elementwise power", lambda e, x, y: x**y, positive(512, 512), normal(512, 512)),
    both("elementwise erf gelu", lambda e, x: e.exact_gelu(x), normal(1024, 512)),
    both("elementwise mish from a plugin", lambda e, x: e.mish(x), normal(1000, 1000)),
    both("broadcast last axis", _scale_and_shift, normal(300_000, 3), normal(3), normal(3)),
    both("broadcast first axis", _scale_and_shift, normal(300_000, 3), normal(300_000, 1), normal(3)),
    forward("broadcast outer", lambda e, x, y: x * y, normal(1000, 1), normal(1, 1001)),
    forward("reduce sum of all", _sum((0, 1)), positive(2048, 2048)),
    forward("reduce sum axis 0", _sum(0), normal(2048, 2048)),
    both("reduce sum axis 1", _sum(1), normal(2048, 2048)),
    forward("reduce sum axis 0", _sum(0), normal(300_000, 3)),
    forward("reduce sum axis 1", _sum(1), normal(300_000, 3)),
    both("reduce sum axis 1", _sum(1), normal(65, 255, 67)),
    forward("reduce sum axes 0 and 2", _sum((0, 2)), normal(65, 255, 67)),
    forward("reduce mean axis 1", lambda e, x: e.xp.mean(x, axis=1), normal(32, 100)),
    both("reduce max axis 0", lambda e, x: e.max(x, 0), normal(1000, 1001)),
    both("reduce max axis 1", lambda e, x: e.max(x, 1), normal(1000, 1001)),
    forward("reduce variance axis 1", lambda e, x: e.variance(x, 1), normal(4096, 250)),
    forward("argmax axis 0", lambda e, x: e.math.argmax(x, axis=0), distinct(1000, 1001)),
    forward("argmax axis 1", lambda e, x: e.math.argmax(x, axis=1), distinct(1000, 1001)),
    forward("argmax axis 1", lambda e, x: e.math.argmax(x, axis=1), distinct(50_000, 10)),
    forward("cumsum axis 0", lambda e, x: e.math.cumsum(x, axis=0), normal(1000, 1001)),
    both("cumsum axis 1", lambda e, x: e.math.cumsum(x, axis=1), normal(1000, 1001)),
    both("softmax axis 1", _softmax(1), normal(32, 10)),
    both("softmax axis 1", _softmax(1), normal(1024, 1000)),
    forward("softmax axis 1", _softmax(1), normal(50_000, 10)),
    forward("softmax axis 0", _softmax(0), normal(1000, 513)),
    both(
        "softmax cross-entropy",
        lambda e, x, i: e.cross_entropy(x, i),
        normal(256, 5000),
        indices(256, below=5000),
    ),
    both("norm layer", _layer_norm, normal(2048, 768), normal(768), normal(768)),
    both("norm layer", _layer_norm, normal(999, 50), normal(50), normal(50)),
    both("norm batch", _batch_norm, images(32, 32, 32, 64), normal(64), normal(64)),
    both("norm batch", _batch_norm, images(17, 15, 15, 20), normal(20), normal(20)),
    forward("transpose", _transpose(1, 0), normal(2048, 2048)),
    both("transpose", _transpose(1, 0), normal(1001, 333)),
    forward("transpose to channels first", _transpose(0, 3, 1, 2), normal(16, 128, 128, 3)),
    forward("transpose heads", _transpose(0, 2, 1, 3), normal(16, 128, 8, 64)),
    forward("concatenate axis 0", lambda e, *xs: e.concatenate(xs, 0), *[normal(512, 1024)] * 3),
    both("concatenate axis 1", lambda e, *xs: e.concatenate(xs, 1), normal(100_000, 3), normal(100_000, 5)),
    both("pad zeros", lambda e, x: e.pad(x, ((0, 0), (1, 2), (1, 2), (0, 0))), normal(32, 31, 31, 24)),
    forward("pad reflect", lambda e, x: e.reflect(x, 3), normal(48, 125, 125)),
    both("slice strided", lambda e, x: x[::2, 1::3], normal(2000, 1500)),
    forward("slice reversed", lambda e, x: e.flip(x, 1), normal(1000, 1001)),
    both("gather rows", lambda e, x, i: e.take(x, i, 0), normal(20_000, 64), indices(8192, below=20_000)),
    forward("gather columns", lambda e, x, i: e.take(x, i, 1), normal(1000, 1001), indices(300, below=1001)),
    both(
        "gather elements", lambda e, x, i: e.take(x, i, 0), normal(500_000), indices(200_000, below=500_000)
    ),
    both(
        "scatter rows",
        lambda e, x, i: e.segment_sum(x, i, 1000),
        normal(20_000, 50),
        indices(20_000, below=1000),
    ),
    forward(
        "scatter elements",
        lambda e, x, i: e.segment_sum(x, i, 256),
        normal(500_000),
        indices(500_000, below=256),
    ),
    both("patches 3x3", lambda e, x: e.patches(x, 3, 1), normal(16, 32, 32, 16)),
    forward("patches 8x8 stride 8", lambda e, x: e.patches(x, 8, 8), normal(16, 128, 128, 3)),
    both("sort rows", lambda e, x: e.sort(x), distinct(128, 1000)),
    forward("sort", lambda e, x: e.sort(x), distinct(200_000)),
    forward("sort argsort rows", lambda e, x: e.argsort(x), distinct(5000, 20)),
    both("sort top_k 10", lambda e, x: e.top_k(x, 10), distinct(64, 10_000)),
    random("random uniform 1000x1000", lambda e: e.uniform((1000, 1000))),
    random("random normal 1000x1000", lambda e: e.normal((1000, 1000))),
    both("matmul square", _product, normal(64, 64), normal(64, 64)),
    both("matmul square", _product, normal(1024, 1024), normal(1024, 1024)),
    both("matmul odd", _product, normal(257, 511), normal(511, 129)),
    both("matmul tall", _product, normal(50_000, 20), normal(20, 10)),
    forward("matmul deep", _product, normal(16, 50_000), normal(50_000, 16)),
    forward("matmul few rows", _product, normal(8, 2048), normal(2048, 2048)),
    both("matmul matrix-vector", _product, normal(2048, 2048), normal(2048, 1)),
    forward("matmul vector-matrix", _product, normal(1, 2048), normal(2048, 2048)),
    both("matmul batched", _product, normal(64, 128, 64), normal(64, 64, 128)),
    forward("matmul batched", _product, normal(10_000, 4, 4), normal(10_000, 4, 4)),
    forward("matmul left transposed", lambda e, a, b: e.transpose(a, (1, 0)) @ b, *[normal(768, 512)] * 2),
    forward("matmul right transposed", lambda e, a, b: a @ e.transpose(b, (1, 0)), *[normal(512, 768)] * 2),
    both("conv 3x3", _conv(), images(8, 28, 28, 64), filters(3, 3, 64, 64)),
    both("conv 3x3", _conv(), images(7, 19, 19, 20), filters(3, 3, 20, 50)),
    both("conv 1x1", _conv(), images(16, 28, 28, 96), filters(1, 1, 96, 24)),
    both("conv stride 2", _conv(stride=2), images(16, 33, 33, 32), filters(3, 3, 32, 64)),
    forward("conv stride 2", _conv(stride=2), images(4, 129, 129, 3), filters(7, 7, 3, 64)),
    both("conv dilation 2", _conv(dilation=2), images(8, 32, 32, 32), filters(3, 3, 32, 32)),
    both(
        "conv depthwise", lambda e, x, w: e.depthwise_conv(x, w), images(8, 28, 28, 96), filters(3, 3, 1, 96)
    ),
    both("pool max 2x2", lambda e, x: e.max_pool(x), images(32, 32, 32, 32)),
    both("pool max 3x3 stride 2", lambda e, x: e.overlapping_max_pool(x, 3, 2), images(8, 55, 55, 20)),
    both("pool average 2x2", lambda e, x: e.average_pool(x, 2), images(32, 32, 32, 32)),
    both("attention", lambda e, *qkv: e.attention(*qkv), *[normal(8, 4, 50, 20)] * 3),
    both("attention causal", lambda e, *qkv: e.causal_attention(*qkv), *[normal(2, 4, 512, 64)] * 3),
    forward("float64 chain", _chain, *[double(normal(1024, 512))] * 2),
    forward("float64 exp and tanh", lambda e, x: e.math.exp(e.math.tanh(x)), double(normal(512, 512))),
    forward("float64 sum axis 0", _sum(0), double(normal(1000, 1001))),
    both("float64 matmul", _product, *[double(normal(512, 512))] * 2),
    forward("inference mlp", _mlp, normal(1, 784), *held(*_layers(784, 256, 128, 10))),
    forward(
        "inference convnet",
        _convnet,
        images(1, 28, 28, 1),
        *held(filters(3, 3, 1, 32), filters(3, 3, 32, 64), *_layers(7 * 7 * 64, 128, 10)),
    ),
    *families.cases(),
]


def _name(case: Case, backward: bool) -> str:
    shapes = dict.fromkeys("x".join(map(str, one.shape)) for one in case.inputs[:2] if not one.held)
    return " ".join([case.name, *shapes, "+backward" if backward else "forward"])


LINES = {
    _name(case, backward): Line(case, backward)
    for case in CASES
    for backward in (False, True)
    if case.differentiated or not backward
}
TRIVIAL_LINE = next(iter(LINES))


def matching(filters: Sequence[str]) -> list[str]:
    """The names that contain every word of some filter. Without filters, all."""
    return [name for name in LINES if any(all(w in name for w in one.split()) for one in filters or [""])]
