"""Forward mode on a graph that is already built."""

import pytest

import opweave as ow


def test_a_tangent_starts_at_any_tensor_and_is_none_where_nothing_varies():
    x = ow.input("x", (2,))
    inner = x * x
    slope, still = ow.tangents([inner * inner + x, ow.sin(x)], {inner: 0.5})
    assert still is None
    assert ow.evaluate(slope, {x: [1, 3]}).tolist() == [1, 9]


def test_keys_must_be_tensors_and_directions_must_fit():
    x = ow.input("x", (2,))
    with pytest.raises(TypeError, match="must be a tensor"):
        ow.tangents([x], {1.0: x})
    with pytest.raises(ow.ShapeError, match=r"shape \(3,\)"):
        ow.tangents([x], {x: ow.ones(3)})
