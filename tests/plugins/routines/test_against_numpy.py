"""Every routine does what NumPy's does, or raises.

An expression runs once with `m = np` on arrays, and once with `m = ow` on inputs. The quick suite takes the
first expression of each line that starts with one, and the slow suite all, with named sizes too.
"""

import re
import warnings

import numpy as np
import pytest

import opweave as ow

NAN, INF = np.nan, np.inf
RNG = np.random.default_rng(0)
ARRAYS = {
    "x": np.array([[0.1, -2.5, 3.7, 1.2], [1.5, 0.0, -0.3, 8.1], [2.2, 2.2, -4.0, 0.7]]),
    "v": np.array([0.1, 0.25, 0.7, 1.9]),
    "w": np.array([3.0, 0.5, 1.25, 2.0]),
    "r": RNG.normal(size=41),
    "c": RNG.normal(size=(2, 3, 4)),
    "n": np.array([[1.5, NAN, -2, 4], [NAN, NAN, NAN, NAN], [7, 0.25, 3, NAN]]),
    "e": np.array([-INF, -1e308, -3.5, -1e-310, -0.0, 0.0, 5e-324, 0.3, 2, 27, 1e300, INF, NAN]),
    "g": np.array([-INF, -3e38, -3.5, -1e-41, -0.0, 0.0, 1e-45, 0.3, 2, 27, 1e30, INF, NAN], "float32"),
    "f": np.array([[0.5, -2, 4], [1, 0, 8]], "float32"),
    "h": np.array([0.5, -2, 300, 7], "float16"),
    "z": np.array([[1 + 2j, -3j, 4], [0.5, 2 - 1j, -1]]),
    "i": np.array([[100, -7, 0, -128], [3, 100, 125, 12]], "int8"),
    "k": np.array([2, 0, 5, 2]),
    "u": np.array([2, 0, 1, 1], "uint8"),
    "b": np.array([True, False, True, True]),
    "s": np.array(2.5),
    "j": np.array(2),
    "o": np.zeros(0),
}
METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()


def table(text):
    lines = [[expression.strip() for expression in line.split(";")] for line in text.strip().splitlines()]
    return [
        pytest.param(expression, marks=[pytest.mark.slow] * (place > 0))
        for line in lines
        for place, expression in enumerate(line)
        if expression
    ]


SAME = table("""
m.sum(n, 1, where=n == n, initial=2); m.prod(x, 0, where=b, initial=0.5); m.sum(i, where=b, dtype="int8")
; m.sum(b, where=~b); m.sum(k, initial=1.9); m.prod(z, where=b[:3]); m.sum(x, where=False)
; m.sum(o, initial=3)
m.max(n, 1, where=n == n, initial=2); m.min(i, 0, where=b, initial=5); m.max(o, initial=-1)
; m.min(x[:0], 0, initial=1, keepdims=True); m.max(b, where=~b, initial=False); m.max(z, initial=9)
; m.any(n, 1, where=n == n); m.all(x, 1, where=b); m.all(b, where=b); m.max(u, where=b, initial=0)
m.std(n, 1, where=n == n); m.mean(n, 0, where=n == n); m.var(x, 1, ddof=1, where=b, keepdims=True)
; m.mean(i, where=b); m.var(z, where=b[:3]); m.std(x, mean=1.0); m.var(x, 0, mean=x[:1]); m.mean(h, where=b)
m.diff(x); m.diff(x, 2, 0); m.diff(b); m.diff(u); m.diff(v, 9); m.diff(v, 0); m.diff(o); m.diff([0.1, 0.4])
; m.diff(x, prepend=0.1, append=x[:, :2]); m.diff(z, axis=0, append=1); m.ediff1d(x)
; m.ediff1d(v, [0.1, 2], 7); m.ediff1d(o); m.ediff1d(k, to_begin=k)
m.gradient(x, 0.1, v, edge_order=2); m.gradient(x); m.gradient(w, v); m.gradient(i, 2, axis=1)
; m.gradient(f, 0.5, axis=-1, edge_order=2); m.gradient(z); m.gradient(v[:2]); m.gradient(w, u[::-1] + k * 3)
m.trapezoid(x, v); m.trapezoid(x, dx=0.1, axis=0); m.trapezoid(x, x); m.trapezoid(k); m.trapezoid(o)
; m.trapezoid(f); m.trapezoid(z, axis=0); m.trapezoid(v, x); m.unwrap(9 * r); m.unwrap(x, axis=0, period=2)
; m.unwrap(k * 3, period=4); m.unwrap(x, 5); m.unwrap(k, period=5); m.unwrap(f); m.unwrap(o)
m.searchsorted(m.sort(r), x); m.searchsorted(e, e); m.searchsorted(g, g, "right"); m.searchsorted(o, v)
; m.searchsorted(k, j, "right", m.argsort(k)); m.searchsorted(v, 0.1); m.searchsorted(m.sort(z[0]), z)
; m.searchsorted(e[-3:], e, "right"); m.searchsorted(m.sort(b), b); m.searchsorted(r, o)
; m.searchsorted(m.sort(u), 300); m.digitize(x, v); m.digitize(v, v[::-1], True); m.digitize(e, [0, 0.3])
; m.digitize(v, o); m.digitize(v, v[::-1])
m.interp(r, v, w); m.interp(v, v, w); m.interp(e, v, w, -1, 0.1); m.interp(x, w, v, period=2)
; m.interp(s, k[1:3], k[:2]); m.interp(v, v[1:2], w[:1], right=9); m.interp(x, v[:3], z[0])
; m.interp(v, [0.1, 0.7], [0.2, 0.3]); m.interp(o, v, w); m.interp(v, [0, 0.25, 1, 2], [1, np.inf, np.inf, 2])
; m.interp(k, [0, 2, 2, 5, 5], [0, 1, 3, 4, 6]); m.interp(k + 10**9, [1e9, 1e9 + 3], [0.1, 1])
; m.digitize(k + 10**9, [1e9, 1e9 + 3]); m.digitize(g, [0.3]); m.searchsorted(g, 0.3, "right")
; m.histogram(v, j); m.bincount(k, minlength=j * 4); v * m.hanning(j * 2); m.interp(r, m.sort(r)[::2], r[::2])
; m.interp(0.3, [0, 1], [0.1, 0.2])
m.median(x, 1); m.median(r); m.median(c, (0, 2), keepdims=True); m.median(n, 1); m.median(i); m.median(b)
; m.median(s); m.median(h); m.median(f, 0); m.median(e[:-1]); m.median(e[-3:-1]); m.median(e[-4:-1])
; m.median(x[:0], 1); m.nanmedian(n, 1); m.nanmedian(n); m.nanmedian(k); m.median([0.1, 0.2]); m.median(x, ())
; m.median(z); m.median(o)
m.quantile(r, v / 2); m.quantile(c, [[0, 0.3], [1, 0.5]], 1, keepdims=True); m.quantile(f, 0.3)
; m.quantile(k, 1.0); m.percentile(x, [10, 95], 0); m.nanquantile(n, [0.2, 1], 1)
; m.nanpercentile(n, 40, 0, method="higher"); m.quantile(x, [0, 0.4, 1], 1, method="inverted_cdf", weights=k)
; m.quantile(n, 0.5, 1, method="lower")
; m.nanquantile(n[::2], 0.7, 1, method="inverted_cdf", weights=x[::2] ** 2)
; m.quantile(k, 0.5, method="nearest"); m.ptp(x, 1); m.ptp(i, keepdims=True); m.partition(r, 7)[7]
; m.partition(n, [0, -1], 0)[::2]; m.partition(z, 1)[:, 1]; m.sort(m.argpartition(r, 9)[:9])
; m.partition(x, 3, None)[3]; m.partition(b, j)[2]; m.partition(h, 1)[1]; m.lexsort((v, u)); m.lexsort(x)
; m.lexsort([x, x > 0], 0); m.sort_complex(z); m.sort_complex(w); m.sort_complex(k)
m.average(x, 1, w); m.average(i); m.average(x, weights=x * x, returned=True)
; m.average(k, 0, u, keepdims=True); m.average(c, (2, 1), x.T); m.average(x, 0, returned=True)
; m.average(f, 0, f[:, 0]); m.average(h, weights=h / 8)
m.cov(x); m.cov(v, w); m.cov(x, rowvar=False, bias=True); m.cov(v); m.cov(z); m.cov(i, ddof=0)
; m.cov(x[:, :1]); m.cov(x, fweights=k, aweights=w); m.cov(x, aweights=w, ddof=2); m.cov(v, w, False)
; m.cov(x, dtype="float32"); m.corrcoef(x); m.corrcoef(v, k); m.corrcoef(v); m.corrcoef(z)
; m.corrcoef(x, rowvar=False)
m.nanmean(n, 1); m.nansum(n, 0); m.nanprod(n, 1, initial=2); m.nanvar(n, 0, ddof=2); m.nanstd(n, 1, ddof=1)
; m.nanmax(n, 1); m.nanmin(n, 0, keepdims=True); m.nanmax(n, 1, initial=5, where=b); m.nanmin(e); m.nanmax(i)
; m.nanargmax(n, 0); m.nanargmin(n); m.nancumsum(n, 1); m.nancumprod(n); m.nansum(i); m.nanmean(i)
; m.nanvar(k); m.nanmean(n, where=b); m.nansum(o); m.nanstd(z); m.nanmean(h); m.nanstd(n, correction=1)
; m.nanargmin(k); m.nan_to_num(e); m.nan_to_num(g, nan=1, posinf=2, neginf=-3); m.nan_to_num(k)
; m.nan_to_num(n[0] + z[0, 0])
m.histogram(r, 5); m.histogram(x, v); m.histogram(r, 4, (-1, 1), True); m.histogram(v, 3, weights=w)
; m.histogram(o); m.histogram(k, 5); m.histogram(s); m.histogram(e, [-1, 0, 0, 2]); m.histogram(f, 4)
; m.histogram(v, 2, weights=u); m.histogram(r, "auto"); m.histogram_bin_edges(r, 3)
; m.histogram(v, v, density=True, weights=w); m.histogram(v, 1); m.histogram2d(v, w, 2)
; m.histogram2d(r, -r, [3, v], density=True); m.histogram2d(v, w, [0, 1, 4], weights=k)
; m.histogramdd(x.T, (2, 1, 3), [None, (0, 9), None])[0]; m.histogramdd(r)[1]; m.histogramdd([v, k], 2)[0]
m.bincount(k); m.bincount(u, w); m.bincount(k, minlength=9); m.bincount(k[:0]); m.bincount([1, 1], [0.1, 0.2])
m.select([x > 2, b], [x, 1], -1); m.select([b], [k]); m.select([b, ~b], [0.5, v])
; m.piecewise(x, [x < 0, x > 2], [lambda t: -t, 1, m.sqrt]); m.piecewise(v, b, [2])
; m.piecewise(s, [s < 0, s > 0], [1, 2]); m.choose(u, x); m.choose(k, [v, 0.1], mode="clip")
; m.choose(-k, [x, v, 1], mode="wrap"); m.choose(b, [k, u]); m.compress(b, x, 1); m.compress([0, 1], x)
; m.extract(x > 1, x); m.argwhere(x); m.argwhere(s); m.argwhere(o); m.trim_zeros(k * (k > 2))
; m.trim_zeros(k * (k > 2), "b"); m.trim_zeros(v * 0); m.trim_zeros(x * (x > 3))
; m.trim_zeros(x * (x > 3), "f", 1); m.select([f > 1, f > 0], [f, 1], -1); m.choose(1, [f, 2])
m.unravel_index(k, (2, 3)); m.unravel_index(j, x.shape, "F"); m.ravel_multi_index((u, k), (3, 6))
; m.ravel_multi_index(i, (3, 4), ("clip", "wrap"), "F"); m.indices(x.shape); m.indices((2, 1), "int8", True)
; m.ix_(k, b); x[m.ix_([0, 2], u)]; m.diag_indices(2, 3); m.diag_indices_from(x[:, :3]); m.tril_indices(3)
; m.triu_indices(2, 1, 4); m.tril_indices_from(x, -1); m.triu_indices_from(x); m.mask_indices(3, m.triu, 1)
m.convolve(r, v); m.convolve(v, r, "same"); m.convolve(r, v, "same"); m.convolve(v, r, "valid")
; m.convolve(k, u); m.convolve(s, v); m.convolve(r, [0.1, 0.2, 0.3], "same"); m.convolve(b, b)
; m.convolve(n[0], v[:2]); m.convolve(r, n[2]); m.correlate(n[0], r, "same"); m.correlate(n[0], n[2], "full")
; m.correlate(r, v); m.correlate(v, r, "same"); m.correlate(r, v, "same"); m.correlate(v, z[0], "full")
; m.correlate(z[0], r, "same"); m.correlate(v, r); m.correlate(v, w, "same")
m.kron(x, f); m.kron(v, x); m.kron(s, k); m.inner(x, v); m.inner(s, v); m.inner(c, x); m.vdot(z, z)
; m.vdot(x, x.T); m.cross(f, v[:3]); m.cross([1, 2], [0.5, 3]); m.cross(x, x[::-1], axis=0)
; m.cross(x[:, :2], z, 0, 1, 0); m.cross(f, [1, 2])
m.polyval(v, x); m.polyval(k, j); m.polyval([0.1, 2], z); m.polyval(o, v); m.polyval(x, v)
; m.polyval(m.tile(r, 2), v); m.polyder(v); m.polyder(k, 2); m.polyder(v, 5); m.polyint(v)
; m.polyint(k, 2, [1, 0.1]); m.polyint(v, 2, 3); m.polyadd(v, r); m.polysub(k, [1]); m.polymul(v, w)
; m.polydiv(r[:7], w); m.polydiv(v, [2]); m.polydiv(v[:2], w); m.polyfit([0.1, 0.2, 0.7], [1, 2, 0.3], 1)
; m.polydiv([0.1, 0.2, 0.7], [1, 0.3])[0]; m.poly(v); m.poly(z[0]); m.poly(x[:, :3]); m.vander(v)
; m.vander(u, 3, True); m.vander(v, 0); m.sort(m.roots(v).imag); m.sort(m.roots([0, 1, -3, 2, 0]).real)
; m.polyfit(r, m.sin(r), 3); m.polyfit(v, x.T, 1, w=w); m.polyfit(r, m.sin(r), 2, cov=True)
; m.polyfit(v, x.T, 1, cov="unscaled"); m.polyfit(k, u, 1, full=True)[:4]
m.cbrt(g); m.cbrt(e); m.cbrt(i); m.cbrt(r * 1e-200); m.deg2rad(e); m.rad2deg(f); m.radians(i); m.degrees(k)
; m.angle(z); m.angle(e, True); m.angle(k); m.fabs(e); m.fabs(i); m.fix(e); m.float_power(f, 2)
; m.float_power(k, -1); m.fmax(n, v); m.fmin(e[:, None], e); m.fmax(i, 3); m.fmin(g, 0.5); m.fmax(b, False)
; m.heaviside(e, 0.1); m.logaddexp2(e[:, None], e); m.logaddexp2(g, 1); m.sinc(x); m.sinc(f / 3)
; m.sinc(z / 7); m.sinc(e[3:8]); m.i0(x)
m.frexp(g); m.frexp(e); m.frexp(h); m.ldexp(e[:, None], k * 400 - 1074); m.ldexp(g[:, None], k * 60 - 149)
; m.ldexp(e[:, None], (k - 1) * 2**40); m.ldexp(f, 3); m.modf(e); m.modf(k); m.spacing(e); m.spacing(g)
; m.fmod(e[:, None], e); m.fmod(i, i[::-1]); m.fmod(i, -1); m.fmod(u, 2); m.fmod(g, 0.7); m.divmod(x, 0.3)
; m.divmod(i, -7); m.gcd(i, i[::-1]); m.gcd(k, 10); m.gcd(u, u); m.lcm(k, -4); m.lcm(k, k); m.lcm(i, i[::-1])
; m.gcd(k * 2**60, 3 * 2**59)
m.isclose(e[:, None], e); m.isclose(n, n, equal_nan=True); m.isclose(f, 1, 0, 0.5); m.isclose(u, k, atol=1)
; m.isclose(b, b); m.allclose(z, z + 1e-9); m.array_equal(x, x); m.array_equal(v, r); m.array_equal(x, v)
; m.array_equal(n, n, True); m.array_equiv(v, [v, v]); m.isposinf(e); m.isneginf(g); m.isposinf(k)
; m.isreal(z); m.iscomplex(z); m.iscomplex(v); m.iscomplexobj(z); m.isrealobj(v); m.isscalar(1.0)
; m.isscalar(v)
m.rot90(x); m.rot90(c, 2, (2, 0)); m.rot90(c, -1, (1, 2)); m.rot90(x, 4); m.fliplr(x); m.flipud(v)
; m.atleast_1d(s); m.atleast_2d(s, v, c); m.atleast_3d(s, v, x); m.atleast_1d(0.1); m.rollaxis(c, 2)
; m.rollaxis(c, 0, 3); m.rollaxis(c, 0, -1); m.resize(v, (3, 3)); m.resize(x, 2); m.hsplit(x, 2)
; m.vsplit(x, [1]); m.dsplit(c, [1, 3])
m.insert(x, 1, v, 0); m.insert(v, j, 9); m.insert(x, [1], x[:, :2], 1); m.insert(v, [3, -4, 3, 4], w)
; m.insert(x, 2, v[:3], 1); m.insert(k, slice(1, 3), 1.9); m.insert(x, k // 2, 0, 0); m.insert(v, 4, w)
; m.insert(o, 0, 0.1); m.insert(v, [], []); m.delete(x, 1, 0); m.delete(v, j); m.delete(x, [0, -1, 0])
; m.delete(x, slice(None, None, 2), 1); m.delete(v, b); m.delete(v, u); m.delete(v, -j); m.append(x, 0.1)
; m.append(x, [v], 0); m.append(u, 300); m.diagflat(f, -1)
m.block([[x, x[:, :1]], [v, 0.1]]); m.block([v, s]); m.block([[[v]], [[w]]]); m.block(x)
; m.column_stack([v, x.T, k]); m.dstack([v, w]); m.dstack([c, c[..., 0]]); m.r_[v, 0.1, 1:4]; m.r_[0:1:3j, w]
; m.c_[v, w]; m.r_[x, x]; m.r_[1, 2]; m.mgrid[:2, 1:4]; m.ogrid[:2, :3]; m.mgrid[1:5:2]; m.tri(2, 3, 1, int)
; m.logspace(v, 2, 3, axis=1); m.logspace(0, 3, 4, base=w); m.logspace(0.1, 1, 3, False, 2, float)
; m.geomspace(v, 9, 4); m.geomspace(-s, -40, 3, False); m.geomspace(z[0], 1j, 3, axis=-1)
; m.geomspace(s, 3, 1); m.kaiser(5, s); m.fromfunction(lambda p, q: p - q, (2, 3), dtype=int)
m.apply_along_axis(m.sort, 1, c); m.apply_along_axis(m.sum, 0, x); m.apply_along_axis(m.outer, -2, c, v)
; m.apply_along_axis(m.diff, 0, v); m.apply_over_axes(m.sum, c, [0, -1])
; m.vectorize(lambda p, q: p * q)(x, v); m.vectorize(m.convolve, signature="(n),(m)->(k)")(c, v)
; m.vectorize(m.polyval, excluded={0})(v, x); m.vectorize(lambda p, q: (p + q, p > q), [int, bool])(x, q=0.5)
; m.vectorize(m.sin)(s); m.union1d(k, i); m.intersect1d(i, k); m.intersect1d(k, u, return_indices=True)
; m.setxor1d(k, u); m.setxor1d(o, o)
m.pad(x, (1, 2), "mean"); m.pad(i, 1, "median", stat_length=3)
; m.pad(x, 1, "maximum", stat_length=((1, 2), (3, 9))); m.pad(k, 2, "minimum")
; m.pad(x, (2, 3), "linear_ramp", end_values=(0.1, 5)); m.pad(k, (3, 0), "linear_ramp")
; m.pad(v, 9, "reflect", reflect_type="odd"); m.pad(x, (7, 9), "symmetric", reflect_type="odd")
; m.pad(v, 1, "empty")[1:-1]; m.pad(k[:1], 2, "reflect", reflect_type="odd")
; m.pad(k, (1, 8), "reflect", reflect_type="odd")
""") + table(
    "".join(f"; m.quantile(r[:20], m.arange(41, dtype=float) / 40, method={method!r})" for method in METHODS)
)

# NumPy's float64 result, but in float32: nothing in the expression asks for more.
SINGLE = table("""
m.hanning(5); m.hamming(4); m.blackman(6)[1:-1]; m.bartlett(5); m.kaiser(4, 3); m.hanning(1); m.bartlett(0)
; m.tri(3); m.logspace(0, 2, 4); m.geomspace(1, 50, 4); m.mgrid[0:1:3j, :2]; m.r_[0:1:0.25]
; m.fromfunction(m.add, (2, 2)); m.interp(f, f[0, ::2], f[1, ::2]); m.cov(f); m.corrcoef(f)
; m.bincount(u[:3], f[0]); m.quantile(f, [0.3], 1)
""")

# Beside float64, those have all their digits.
SAME += table("; v * m.hanning(4); v * m.logspace(0, 1, 4); v * m.geomspace(0.1, 3, 4); v * m.mgrid[0:1:4j]")

# NumPy refuses these too.
REFUSED = table("""
m.max(x, where=b); m.sum(x, where=k); m.sum(v, where=x > 0); m.sum(x, initial=v); m.cumulative_sum(x)
m.diff(s); m.diff(v, -1); m.gradient(v[:1]); m.gradient(v, r); m.gradient(x, 1, 2, 3)
; m.gradient(v, edge_order=3)
m.searchsorted(x, v); m.searchsorted(v, v, "up"); m.digitize(v, w); m.digitize(z, v); m.interp(v, o, o)
; m.interp(v, v, r); m.interp(v, v, w, period=0); m.interp(z, v, w); m.partition(v, 4); m.partition(v, 0.5)
m.quantile(x, v); m.percentile(x, 101); m.quantile(x, np.nan); m.quantile(x, 0.5, method="best")
; m.quantile(z, 0.5); m.quantile(v, 0.5, weights=w); m.quantile(v, 0.5, method="inverted_cdf", weights=-w)
; m.lexsort([v, r]); m.average(x, weights=v); m.cov(c); m.cov(x, aweights=-w); m.nanargmax(n, 1); m.nanmax(o)
m.bincount(-k); m.bincount(v); m.bincount(k, r); m.histogram(e); m.histogram(v, 0); m.histogram(v, w)
; m.histogram(v, 2, (1, 0)); m.histogram(v, "best"); m.histogram(v, weights=r); m.histogram2d(v, r)
; m.select([k], [v]); m.select([], []); m.choose(k, x); m.choose(-k, [v] * 6); m.compress(b, v[:2])
; m.piecewise(v, [b], [1, 2, 3]); m.unravel_index(k, (2, 2)); m.ravel_multi_index((k, k), (9, 2)); m.ix_(x)
; m.diag_indices_from(x)
m.convolve(v, o); m.convolve(x, v); m.correlate(v, v, "all"); m.cross(v, v); m.vdot(v, r); m.polyder(v, -1)
; m.vander(x); m.polyfit(v, r, 1); m.polyfit(v, w, 3, cov=True); m.gcd(v, 2); m.ldexp(v, v); m.cbrt(z)
; m.fabs(z); m.isposinf(z); m.insert(v, 5, 0); m.insert(v, j * 3, 0); m.delete(v, 4); m.delete(v, j * 2)
; m.block([[v], v]); m.block((v, v)); m.rot90(v); m.fliplr(v); m.vsplit(v, 2); m.dsplit(x, 2)
; m.geomspace(0, 1); m.pad(o, 1, "mean"); m.pad(v, 1, "edge", stat_length=1)
; m.vectorize(m.dot, signature="(n),(n)->()")(v, r)
""")


# Their count of keys, axes or steps is the size of an argument.
NEED_SIZES = r"m\.(lexsort\(x|histogramdd\(x|ravel_multi_index\(i|polydiv)"


def names_in(expression):
    return sorted(ARRAYS.keys() & re.findall(r"(?<![.\w])[a-z]\b", expression))


def theirs(expression):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return eval(expression, {"m": np, "np": np, **ARRAYS})


def ours(expression, named=False):
    inputs = {}
    for name in names_in(expression):
        shape = ARRAYS[name].shape
        sizes = [f"{name}{axis}" for axis in range(len(shape))] if named else shape
        inputs[name] = ow.input(name, sizes, ARRAYS[name].dtype)
    found = eval(expression, {"m": ow, "np": np, **inputs})
    return ow.evaluate(found, {x: ARRAYS[name] for name, x in inputs.items()})


def pairs(found, wanted):
    if isinstance(wanted, list | tuple):
        return zip(found, map(np.asarray, wanted), strict=True)
    return [(found, np.asarray(wanted))]


def assert_same(found, wanted, expression):
    """Within a few roundings of each element, or more where terms cancel."""
    cancels = re.search(r"poly|roots|gradient|cov|corr|convolve|odd|inner|unwrap", expression)
    eps = np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, wanted, rtol=eps * (500 if cancels else 8), atol=0, strict=True)


@pytest.mark.parametrize("expression", SAME)
def test_the_result_is_numpys(expression):
    for found, wanted in pairs(ours(expression), theirs(expression)):
        assert_same(found, wanted, expression)


@pytest.mark.slow
@pytest.mark.parametrize("expression", [case.values[0] for case in SAME if names_in(case.values[0])])
def test_sizes_may_be_unknown(expression):
    if re.match(NEED_SIZES, expression):
        with pytest.raises((ow.UnknownSizeError, ow.ShapeError), match=r"not known|unknown"):
            ours(expression, named=True)
        return
    for found, wanted in pairs(ours(expression, named=True), theirs(expression)):
        assert_same(found, wanted, expression)


@pytest.mark.parametrize("expression", SINGLE)
def test_single_precision_is_kept(expression):
    for found, wanted in pairs(ours(expression), theirs(expression)):
        assert wanted.dtype == np.float64
        assert_same(found, wanted.astype(np.float32), expression)


@pytest.mark.parametrize("expression", REFUSED)
def test_bad_arguments_raise(expression):
    with pytest.raises((TypeError, ValueError, IndexError)):
        theirs(expression)
    with pytest.raises((TypeError, ValueError, IndexError)):
        ours(expression)


def test_the_tables_leave_no_name_out():
    text = " ".join(case.values[0] for case in SAME + SINGLE)
    assert {*ow.routines.__all__} <= {*re.findall(r"\bm\.(\w+)", text)}
