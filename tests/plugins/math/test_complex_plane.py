"""Circular and hyperbolic functions of complex numbers against NumPy, on branch cuts and at infinity too."""

import numpy as np
import pytest

import opweave as ow

PARTS = [-np.inf, -40, -2, -1, -0.5, -1e-20, -0.0, 0.0, 1e-20, 0.5, 1, 2, 40, np.inf, np.nan]
NAMES = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()


@pytest.mark.parametrize("dtype", ["complex128", pytest.param("complex64", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == "sin" else pytest.mark.slow) for n in NAMES]
)
def test_against_numpy(name, dtype):
    z = np.array([complex(a, b) for a in PARTS for b in PARTS], dtype)
    found = ow.evaluate(getattr(ow, name)(z))
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(z)
    # Beside a NaN no sign is specified. C libraries differ on tanh(0 + inf j).
    loose = np.isnan(wanted)
    agreed = ~(loose & ((z.real == 0) | (z.imag == 0)) & (name in ("tan", "tanh")))
    for part in (np.real, np.imag):
        ours, theirs = (np.where(loose, abs(part(w)), part(w))[agreed] for w in (found, wanted))
        np.testing.assert_allclose(ours, theirs, rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)
