"""Attention in tiles gives what `attention` gives on the whole matrix of scores."""

import numpy as np
import pytest

import opweave as ow
from opweave_nn import tiling


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    for name, value in {"_WHOLE": 16, "_HEIGHT": 6, "_WIDE": 5, "_NARROW": 4}.items():
        monkeypatch.setattr(tiling, name, value)


def with_gradients(attend, arrays):
    inputs = [ow.input(f"x{n}", a.shape, a.dtype) for n, a in enumerate(arrays)]
    y = attend(*inputs)
    return ow.compile(inputs, [y, *ow.gradients(ow.sum(ow.sin(y)), inputs)])(*arrays)


def operands():
    """Two heads of queries share each of keys. The mask hides whole tiles, and all from the first query."""
    rng = np.random.default_rng(0)
    tensors = [rng.normal(size=shape) for shape in [(2, 4, 11, 3), (2, 2, 13, 3), (2, 2, 13, 5)]]
    return [*tensors, np.where(np.tri(11, 13, -1), rng.normal(size=(2, 1, 11, 13)), -np.inf)]


@pytest.mark.parametrize(("count", "causal"), [(3, False), (3, True), (4, False)])
@pytest.mark.slow
def test_values_and_gradients(count, causal):
    arrays = operands()[:count]
    found = with_gradients(lambda *xs: ow.nn.attention_with_totals(*xs, causal=causal)[0], arrays)
    wanted = with_gradients(lambda *xs: ow.nn.attention(*xs, causal=causal), arrays)
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-13)


def test_a_nan_spreads_through_a_tile_that_the_mask_hides():
    query, key, value, mask = operands()
    value[0, 0, -1, 0] = np.nan
    y = np.asarray(ow.nn.attention_with_totals(query, key, value, mask)[0])
    assert np.isnan(y[0, :2, :, 0]).all()
    np.testing.assert_allclose(y, np.asarray(ow.nn.attention(query, key, value, mask)), rtol=1e-10)
