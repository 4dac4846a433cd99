"""Effectful ops run once each, and in order, whatever the compiler makes of the rest."""

import numpy as np
import pytest

import opweave as ow

seen = []


@ow.op(effectful=True)
def noted(x, *, label):
    return x.spec


@noted.host
def _(x, *, label):
    seen.append(label)
    return x


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("rows", [0, 2])
def test_none_is_dropped_or_reordered(rows, device):
    if device == "cuda":
        pytest.importorskip("numba_cuda")
    x = ow.input("x", ("rows",))
    first, second, third = noted((x * 1).sum(), "a"), noted(1.0, "b"), noted(x, "c")
    seen.clear()
    ow.compile([x], [x[third > 0], second + np.zeros(0), x + first, noted(x, "d")[:0]], device=device)(
        np.ones(rows)
    )
    assert seen == list("abcd")
