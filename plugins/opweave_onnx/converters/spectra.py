"""Fourier transforms. ONNX keeps the parts of a complex number along a last axis of two."""

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def _numbers(x: Tensor) -> Tensor:
    if x.ndim < 2 or int(x.shape[-1]) not in (1, 2):
        raise ValueError(f"a signal needs a last axis of 1 or 2 parts after its own, not the shape {x.shape}")
    x = ow.astype(x, ow.dtypes.computed_as(x.dtype))
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _parts(z: Tensor) -> Tensor:
    return ow.stack([ow.real(z), ow.imag(z)], -1) if ow.dtypes.is_complex(z.dtype) else z[..., None]


def _forward(x: Tensor, n: ow.Dim | None, axis: int, *, onesided: bool) -> Tensor:
    if onesided and ow.dtypes.is_complex(x.dtype):
        raise ValueError("only a real signal has a one-sided spectrum")
    return _parts((ow.fft.rfft if onesided else ow.fft.fft)(x, n, axis))


@converter("DFT", reads=["dft_length", "axis"])
def _(node: Node) -> Tensor:
    node.rank = node[0].ndim
    x, (n,), (axis,) = _numbers(node[0]), node.sizes("dft_length", [None]), node.integers("axis", [-2])
    if (axis := ow.normalize_axis(axis, node.rank)) == x.ndim:
        raise ValueError("the last axis holds the parts of a number, and cannot be transformed")
    if not node.attrs["inverse"]:
        return _forward(x, n, axis, onesided=node.attrs["onesided"])
    return _parts((ow.fft.irfft if node.attrs["onesided"] else ow.fft.ifft)(x, n, axis))


@converter("STFT", reads=["frame_step", "frame_length"])
def _(node: Node) -> Tensor:
    node.rank = node[0].ndim + 1
    x, window, (step,) = _numbers(node[0]), node.setting("window"), node.integers("frame_step")
    if step < 1 or (window is not None and window.ndim != 1):
        raise ValueError("frame_step must be positive, and the window a vector")
    (length,) = node.sizes("frame_length", [(x if window is None else window).shape[-1]])
    count = ow.size_from(max, (x.shape[-1] - length) // step + 1, 0)
    frames = ow.take(x, step * ow.positions((count, 1)) + ow.positions(length), -1)
    if window is not None:
        ow.same_size(window.shape[0], length, "a window of {} does not fit frames of {}")
        frames = frames * window
    return _forward(frames, None, -1, onesided=node.attrs["onesided"])
