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


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("value", [1, np.inf])
def test_a_shortcut_that_fails_repeats_none(value, before):
    x, w = ow.input("x", (8, 16, 16, 64)), ow.Variable(np.ones((3, 3, 64, 64), "f"))
    early = noted(x, "a")
    function = ow.compile([x], [early, noted(ow.nn.conv2d(early if before else x, w, padding="SAME"), "b")])
    seen.clear()
    assert function(np.full(x.shape, value))[1][0, 5, 5, 0] == 576 * value
    assert seen == ["a", "b"]
