"""A key gives the same draws on both devices."""

import numpy as np
import pytest

import opweave as ow

pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("normal", ()),
        ("logistic", ()),
        ("gamma", ([0.3, 50],)),
        ("dirichlet", ([0.3, 2],)),
        ("poisson", ([3, 40.5],)),
        ("binomial", ([9, 900], 0.3)),
        ("geometric", (0.3,)),
        ("weibull", (1.5,)),
        ("multinomial", ([9, 900], [0.2, 0.3, 0.5])),
        ("choice", (100,)),
    ],
)
def test_a_keyed_draw(name, parameters):
    def sample(key):
        options = {"replace": False} if name == "choice" else {}
        key = ow.random.fold_in(ow.random.split(key)[1], 7)
        return getattr(ow.random, name)(*parameters, size=(20, 2), key=key, **options)

    found, wanted = (ow.jit(sample, device=device)(ow.random.key(0)) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)
