"""Fourier and cosine transforms: one and many, short and long, of smooth, odd and prime lengths."""

from dataclasses import replace
from typing import Any

from benchmarks.sweep.case import Spelled, both, forward
from benchmarks.sweep.inputs import Input, double, normal


def _complex(*shape: int, dtype: str = "complex64") -> Input:
    return replace(normal(*shape), dtype=dtype)


def _in_turn(*names: str) -> Spelled:
    """The transforms of these names, one after another, along the last axes."""

    def through(module: Any, x: Any) -> Any:
        for name in names:
            x = getattr(module, name)(x)
        return x

    return Spelled(
        lambda ow, x: through(ow.fft, x),
        jax=lambda jax, x: through(jax.numpy.fft, x),
        torch=lambda torch, x: through(torch.fft, x),
        tf=lambda tf, x: through(_TensorFlowNames(tf.signal), x),
    )


class _TensorFlowNames:
    def __init__(self, signal: Any) -> None:
        self.signal = signal

    def __getattr__(self, name: str) -> Any:
        return getattr(self.signal, f"{name}d" if name.endswith("2") else name)


_DOWN_COLUMNS = Spelled(
    lambda ow, x: ow.fft.irfft(ow.fft.rfft(x, axis=1), axis=1),
    jax=lambda jax, x: jax.numpy.fft.irfft(jax.numpy.fft.rfft(x, axis=1), axis=1),
    torch=lambda torch, x: torch.fft.irfft(torch.fft.rfft(x, dim=1), dim=1),
)
_DCT = Spelled(
    lambda ow, x: ow.fft.dct(x),
    jax=lambda jax, x: jax.scipy.fft.dct(x),
    tf=lambda tf, x: tf.signal.dct(x),
)

CASES = [
    forward("fft 64", _in_turn("fft"), _complex(64)),
    forward("fft 4096", _in_turn("fft"), _complex(4096, dtype="complex128")),
    forward("fft 2**20", _in_turn("fft"), _complex(1 << 20)),
    forward("fft 10**6 float64", _in_turn("fft"), _complex(10**6, dtype="complex128")),
    forward("fft rows of 16", _in_turn("fft"), _complex(16384, 16)),
    forward("fft rows of 97", _in_turn("fft"), _complex(1024, 97)),
    forward("fft rows of 1009", _in_turn("fft"), _complex(128, 1009)),
    forward("fft rows of 1024", _in_turn("fft"), _complex(256, 1024)),
    forward("fft2", _in_turn("fft2"), _complex(1024, 1024)),
    forward("rfft rows of 400", _in_turn("rfft"), normal(1000, 400)),
    forward("rfft rows of 375", _in_turn("rfft"), normal(1000, 375)),
    forward("rfft rows of 1009", _in_turn("rfft"), normal(128, 1009)),
    both("rfft and irfft", _in_turn("rfft", "irfft"), double(normal(64, 2048))),
    both("rfft and irfft down columns", _DOWN_COLUMNS, normal(16, 256, 64)),
    both("rfft2 and irfft2", _in_turn("rfft2", "irfft2"), normal(32, 64, 64)),
    both("dct", _DCT, normal(512, 512)),
]
