"""PyTorch, eager and compiled: channels-last, its fused layers, and a batch that is already tensors."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from benchmarks.engines.engine import DEVICE, EPSILON, LEARNING_RATE, Array, Engine, Step
from benchmarks.models import Model

IMAGE_AXES, FILTER_AXES = (0, 3, 1, 2), (3, 2, 0, 1)  # from NHWC and HWIO

torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


class _Torch(Engine):
    """Images have the axes NCHW and filters OIHW, both with the channels last in memory."""

    version, xp, nn = f"PyTorch {torch.__version__}", torch, functional

    def training_step(self, model: Model) -> Step:
        parameters = [channels_last(array, FILTER_AXES).requires_grad_() for array in model.parameters]
        batch = [channels_last(array, IMAGE_AXES) for array in model.batch]
        loss_of = self.prepare(model.loss)

        def step() -> Array:
            loss = loss_of(self, parameters, *batch)
            gradients = torch.autograd.grad(loss, parameters)
            with torch.no_grad():
                torch._foreach_add_(parameters, gradients, alpha=-LEARNING_RATE)
            return loss.detach().cpu()

        return step

    def prepare(self, loss: Callable[..., Array]) -> Callable[..., Array]:
        return loss

    def stand_in(self, model: Model) -> Engine | None:
        return _ExactlyPadded() if model.strided else None

    def conv(self, x: Array, filters: Array, stride: int) -> Array:
        # Where SAME pads one more pixel after than before, PyTorch can only pad that much on both sides.
        # With a stride that is the same work, one pixel off. A padded copy would be exact, but slower.
        before, after = _same_padding(x, filters, stride)
        if before != after and stride == 1:
            return _padded_conv(x, filters, stride)
        return functional.conv2d(x, filters, stride=stride, padding=after)

    def max_pool(self, x: Array) -> Array:
        return functional.max_pool2d(x, 2)

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array:
        return x.permute(axes)

    def flatten(self, images: Array) -> Array:
        return super().flatten(images.permute(0, 2, 3, 1))

    def spatial_mean(self, images: Array) -> Array:
        return images.mean((2, 3))

    def log_softmax(self, x: Array) -> Array:
        return functional.log_softmax(x, -1)

    def gelu(self, x: Array) -> Array:
        return functional.gelu(x, approximate="tanh")

    def batch_norm(self, images: Array, scale: Array, offset: Array) -> Array:
        return functional.batch_norm(images, None, None, scale, offset, training=True, eps=EPSILON)

    def layer_norm(self, x: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:], eps=EPSILON)

    def attention(self, queries: Array, keys: Array, values: Array) -> Array:
        return functional.scaled_dot_product_attention(queries, keys, values)


class Eager(_Torch):
    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        if not x.requires_grad:
            x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=True)[0]

    def lstm(self, xs: Array, start: Array, from_input: Array, from_hidden: Array, bias: Array) -> Array:
        weights = [from_input.T, from_hidden.T, bias, torch.zeros_like(bias)]
        options = {"num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}
        _, hidden, _ = torch.lstm(
            xs, (start[None], start[None]), weights, has_biases=True, train=True, **options
        )
        return hidden[0]


class Compiled(_Torch):
    def prepare(self, loss: Callable[..., Array]) -> Callable[..., Array]:
        return torch.compile(loss, mode="reduce-overhead" if DEVICE == "cuda" else None)  # CUDA graphs

    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        return torch.func.grad(lambda x: function(x).sum())(x)


class Autocast(Eager):
    def prepare(self, loss: Callable[..., Array]) -> Callable[..., Array]:
        return torch.autocast(DEVICE, torch.bfloat16)(loss)


class CompiledAutocast(Compiled):
    def prepare(self, loss: Callable[..., Array]) -> Callable[..., Array]:
        return torch.autocast(DEVICE, torch.bfloat16)(super().prepare(loss))


class _ExactlyPadded(Eager):
    def conv(self, x: Array, filters: Array, stride: int) -> Array:
        return _padded_conv(x, filters, stride)


def _same_padding(x: Array, filters: Array, stride: int) -> tuple[int, int]:
    """The pixels before and after a square image."""
    side, window = x.shape[-1], filters.shape[-1]
    total = max(window - 1 - (side - 1) % stride, 0)
    return total // 2, total - total // 2


def _padded_conv(x: Array, filters: Array, stride: int) -> Array:
    return functional.conv2d(functional.pad(x, _same_padding(x, filters, stride) * 2), filters, stride=stride)


def channels_last(array: np.ndarray, axes: tuple[int, ...]) -> Array:
    """`array` as a tensor. If it has four axes, they are put in the order `axes`."""
    tensor = torch.tensor(array, device=DEVICE)
    if array.ndim != 4:
        return tensor
    return tensor.permute(axes).contiguous(memory_format=torch.channels_last)
