"""The numbers at which formulas break, and what it means to agree on them."""

import numpy as np

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGERS, *FLOATS, "complex64")


def limits(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 10, 63, 125, 2**24 + 1, 2**31, 2**32 + 5, 3 * 2**31, 2**53 + 1, 2**63]
        values = {info.min, info.min + 1, info.max - 1, info.max, *sizes, *(-n for n in sizes)}
        return np.array(sorted(n for n in values if info.min <= n <= info.max), dtype)
    if dtype.kind == "c":
        return np.array([0, 1j, -2 + 3j, complex(np.inf, np.nan)], dtype)
    info = np.finfo(dtype)
    edge = np.log(float(info.max))
    sizes = [0, info.smallest_subnormal, info.tiny / 4, info.tiny, np.sqrt(info.tiny) / 8, info.eps / 4, 1e-3]
    sizes += [0.1, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, np.pi, 4, 6, 9, 10, 20, 1000, 32768]
    sizes += [edge - 0.5, edge + 0.5, edge + 5, 1 / info.eps + 1, np.sqrt(info.max) * 8, info.max, np.inf]
    return np.array([*sizes, *(-np.array(sizes, dtype)), np.nan], dtype)


def sweep(dtype):
    """Floats of every size, and the range in which most functions bend, densely."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, 1000)
    return np.concatenate([sizes, -sizes, rng.uniform(-30, 30, 2000), rng.uniform(-2, 2, 1000)]).astype(dtype)


def singles(dtype):
    return [np.concatenate([limits(dtype), sweep(dtype)]) if dtype in FLOATS else limits(dtype)]


def pairs(dtype):
    return [array.ravel() for array in np.meshgrid(limits(dtype), limits(dtype))]


def short_rows(dtype):
    return [np.stack(pairs(dtype), 1)]


def disagreement(found, expected, ulps=8, scale=0.0, signed_zeros=True):
    """Where floats differ by more than `ulps` at the size of each, or of `scale`, and where others differ."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        return (found != expected) & ((found == found) | (expected == expected))
    info = np.finfo(expected.dtype)
    with np.errstate(all="ignore"):
        a, b = found.astype(np.float64), expected.astype(np.float64)
        step = np.maximum(float(info.eps) * np.maximum(abs(b), scale), float(info.smallest_subnormal))
        close = (abs(a - b) <= (min(ulps, 2) if expected.dtype == np.float16 else ulps) * step) & np.isfinite(
            b
        )
    wrong = ~(close | (a == b) | (np.isnan(a) & np.isnan(b)))
    return wrong | (signed_zeros & (a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b)))
