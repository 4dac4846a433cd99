"""Updates, routines, special functions, linear algebra and transforms, under the CUDA device."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special

import opweave as ow

pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")

RNG = np.random.default_rng(0)
ARRAYS = {
    "v": RNG.uniform(0.1, 0.9, 6),
    "a": np.cov(RNG.normal(size=(3, 9))) + np.eye(3),
    "b": np.cov(RNG.normal(size=(12, 30))) + np.eye(12),  # too large to be unrolled
    "i": np.array([4, 0, 4]),
}


def updated(x, ufunc, key, values):
    if isinstance(x, ow.Tensor):
        name = {None: "set", np.maximum: "max", np.minimum: "min"}.get(ufunc) or ufunc.__name__
        return getattr(x.at[key], name)(values)
    x = x.copy()
    x.__setitem__(key, values) if ufunc is None else ufunc.at(x, key, values)
    return x


EXPRESSIONS = """
at(v, None, i, v[:3]); at(v, np.add, i, v[:3]); at(v, np.multiply, i, v[:3]); at(v, np.divide, i, v[:3])
at(v, np.maximum, i, v[:3]); at(v, np.minimum, i, v[:3]); at(v, None, v > 0.5, 2.0)
at(v, np.add, i[0], v[1])
v[v > 0.5]; np.sqrt(v)[i]; np.unique(v[i]); np.lib.stride_tricks.sliding_window_view(v, 3)
np.diff(v, 2); np.median(v); np.quantile(a, [0.2, 0.7], 1); np.interp(v, np.sort(v * 2), v)
np.cov(a)
np.convolve(v, v[:3]); np.kron(a, a[0]); np.polyval(v, a); np.polyfit(v, v**3, 2); np.bincount(i, v[:3])
np.histogram(v, 3, weights=v)[0]; np.nanmean(np.where(v > 0.5, np.nan, v)); np.gradient(v)
np.cross(a[0], a[1])
np.fmod(v, 0.3); np.cbrt(v); np.unwrap(9 * v); np.trapezoid(v); np.logaddexp.accumulate(v)
special.gammaln(v); special.digamma(v); special.gamma(v); special.erfinv(v); special.erfcx(v)
special.ndtri(v)
special.log_ndtr(-9 * v); special.xlogy(v, v); special.betaln(v, 3 * v); special.gammainc(3 * v, v)
special.betainc(2.0, v, v); special.gammaincinv(v, v); special.i0e(v); special.j1(9 * v); special.k0(v)
special.zeta(1 + v); special.logsumexp(a, 1); special.binom(9 * v, v); special.y0(v)
np.linalg.solve(a, v[:3]); np.linalg.solve(b, b[0] ** 2); np.linalg.inv(a); np.linalg.det(a); np.linalg.det(b)
np.linalg.cholesky(a); np.linalg.cholesky(b); np.linalg.slogdet(b)[1]; np.linalg.eigvalsh(a)
abs(np.linalg.eigh(b)[1]); np.linalg.svdvals(a); abs(np.linalg.qr(a)[1]); np.linalg.pinv(a[:2])
np.linalg.lstsq(a[:, :2], v[:3])[0]; np.linalg.norm(a, 2); linalg.expm(a); linalg.solve_triangular(a, v[:3])
np.fft.fft(v); np.fft.rfft(v, 7); np.fft.irfft(np.fft.rfft(v) ** 2); np.fft.fft2(a); np.fft.fftshift(v)
np.fft.rfft(i) * v[0]; fft.dct(v); fft.idst(a, 3)
"""


def run(expression, values, special, linalg, fft):
    return eval(expression, dict(values, np=np, at=updated, special=special, linalg=linalg, fft=fft))


@pytest.mark.slow
@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_values_against_scipy_and_gradients_against_the_cpu(expression):
    xs = {name: ow.input(name, array.shape, array.dtype) for name, array in ARRAYS.items()}
    # With arithmetic on both sides, an op that is placed on the CPU has to be fed from the GPU and read back.
    y = 2 * run(expression, {name: x * 2 - x for name, x in xs.items()}, ow.special, ow.linalg, ow.fft)
    outputs = [y, *ow.gradients(ow.sum(abs(y) ** 2), [xs["v"], xs["a"], xs["b"]])]
    on_gpu, on_cpu = (ow.compile(list(xs.values()), outputs, device=name) for name in ("cuda", "cpu"))
    value, *slopes = on_gpu(*ARRAYS.values())
    wanted = 2 * run(expression, ARRAYS, scipy.special, scipy.linalg, scipy.fft)
    np.testing.assert_allclose(value, wanted, 1e-10, 1e-14 * abs(wanted).max())
    for found, slope in zip(slopes, on_cpu(*ARRAYS.values())[1:], strict=True):
        np.testing.assert_allclose(found, slope, 1e-9, 1e-13 * abs(slope).max(), equal_nan=False)
