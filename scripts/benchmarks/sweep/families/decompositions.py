"""Decompositions, least squares and `expm`. Each result is free of the signs that an engine may choose."""

from __future__ import annotations

from typing import Any

from benchmarks.sweep.case import Case, Spelled, both, forward
from benchmarks.sweep.inputs import Input, double, normal, weights


def _absolute_q(qr: Any, a: Any) -> Any:
    return abs(qr(a)[0])


def _eigh_cube(eigh: Any, a: Any) -> Any:
    w, v = eigh(a + a.mT)
    return v * (w * w * w)[..., None, :] @ v.mT


def _svd_cube(svd: Any, a: Any) -> Any:
    u, s, vh = svd(a, full_matrices=False)
    return u * (s * s * s)[..., None, :] @ vh


def _alike(name: str, use: Any = lambda function, *inputs: function(*inputs)) -> Spelled:
    """For a function that NumPy's `linalg` has, as all three engines do."""
    return Spelled(
        lambda ow, *inputs: use(getattr(ow.linalg, name), *inputs),
        jax=lambda jax, *inputs: use(getattr(jax.numpy.linalg, name), *inputs),
        torch=lambda torch, *inputs: use(getattr(torch.linalg, name), *inputs),
    )


_EXPM = Spelled(
    lambda ow, a: ow.linalg.expm(a),
    jax=lambda jax, a: jax.scipy.linalg.expm(a),
    torch=lambda torch, a: torch.linalg.matrix_exp(a),
    tf=lambda tf, a: tf.linalg.expm(a),
)
_FUNCTIONS = {
    "qr": _alike("qr", _absolute_q),
    "eigh": _alike("eigh", _eigh_cube),
    "eigvalsh": _alike("eigvalsh", lambda eigvalsh, a: eigvalsh(a + a.mT)),
    "svd": _alike("svd", _svd_cube),
    "svdvals": _alike("svdvals"),
    "expm": _EXPM,
}
_SIZES = {"3": (3, 3), "4096 of 3": (4096, 3, 3), "256 of 16": (256, 16, 16), "256": (256, 256)}


def _matrices(*shape: int) -> Input:
    """Of a norm near 2, and in float64, since small gaps magnify each engine's own rounding."""
    return double(Input(shape, lambda rng, count: weights(shape[-1], count).draw(rng, count)))


CASES: list[Case] = [
    *(
        both(f"linalg {name} {size}", function, _matrices(*shape))
        for name, function in _FUNCTIONS.items()
        for size, shape in _SIZES.items()
    ),
    both("linalg qr tall", _FUNCTIONS["qr"], normal(4096, 64)),
    both("linalg pinv small", _alike("pinv"), normal(8, 5)),
    both("linalg pinv", _alike("pinv"), normal(512, 128)),
    *(
        both(f"linalg lstsq {m}", _alike("lstsq", lambda f, a, b: f(a, b)[0]), normal(m, n), normal(m, 2))
        for m, n in ((16, 4), (300, 256), (4096, 64))
    ),
    forward("linalg eigvals", _alike("eigvals", lambda f, a: abs(f(a)).sum()), _matrices(128, 128)),
    both("linalg cross", _alike("cross"), normal(1 << 16, 3), normal(1 << 16, 3)),
    both("linalg matrix_norm", _alike("matrix_norm"), normal(256, 64, 64)),
]
