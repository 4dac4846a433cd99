"""exp, log and tanh stay within 4 ulp over the whole range of each dtype."""

import numpy as np
import pytest
from oracles import run

import opweave as ow


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_within_four_ulp(name, dtype, rng):
    info = np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(400_000), dtype)
    edges = [0.0, -0.0, 1, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    reach = -np.log(info.smallest_subnormal) + 5
    x = np.concatenate(
        [any_bits, edges, rng.uniform(-2, 2, 50_000), rng.uniform(-reach, reach, 50_000)], dtype=dtype
    )
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded, got = exact.astype(dtype), run(getattr(ow, name), x)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.abs(got[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))).max() <= 4
    assert (np.signbit(got) == np.signbit(rounded))[finite].all()
