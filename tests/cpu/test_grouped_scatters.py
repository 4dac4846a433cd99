"""Scatter-adds of many wide rows, which the CPU sorts by their target."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from passes import printed

import opweave as ow


def summed(rows, ids, count):
    total = np.zeros((count, *rows.shape[1:]), rows.dtype)
    np.add.at(total, ids[ids >= 0], rows[ids >= 0])
    return total


def test_scatters_by_the_same_keys_share_one_sort_and_go_on_row_by_row():
    x, ids = ow.input("x", (20_000, 64)), ow.input("ids", (20_000,), "int64")
    outputs = [ow.tanh(ow.segment_sum(y, ids, 8000)) for y in (x, x * x)]
    assert printed("group scatters", [x, ids], outputs).count("scan add") == 1
    assert "rows: segment_rows_add | multiply + segment_rows_add | segment_rows_add + tanh" in printed(
        "schedule", [x, ids], outputs
    )


@settings(max_examples=6)
@given(
    count=st.integers(4000, 9000),
    width=st.sampled_from([(33,), (64,), (3, 20)]),
    dtype=st.sampled_from(["float64", "int32"]),
    spread=st.sampled_from([1, 5, 10_000]),
)
def test_each_place_gets_its_values_in_their_order(count, width, dtype, spread):
    """Negative ids are dropped, and most targets may get nothing."""
    rng = np.random.default_rng(count)
    rows = (100 * rng.normal(size=(10_007, *width))).astype(dtype)
    ids = rng.integers(-1, min(spread, count), len(rows))
    found = ow.jit(lambda x, i: ow.segment_sum(x, i, count))(rows, ids)
    np.testing.assert_array_equal(found, summed(rows, ids, count), strict=True)


def test_message_passing_and_its_gradient_at_sizes_that_vary(rng):
    def received(x, source, target):
        return ow.segment_sum(x[source], target, x.shape[0])

    step = ow.jit(
        lambda x, *edges: (received(x, *edges), ow.grad(lambda x: ow.sum(received(x, *edges) ** 2))(x))
    )
    for nodes, edges in [(5000, 20_000), (5100, 21_003), (4703, 9000), (5500, 30_000)]:
        x = rng.integers(-3, 4, (nodes, 40)).astype("float32")
        source, target = rng.integers(nodes, size=(2, edges))
        y, slope = step(x, source, target)
        np.testing.assert_array_equal(y, summed(x[source], target, nodes))
        np.testing.assert_array_equal(slope, summed(2 * y[target], source, nodes))


def test_an_id_that_is_out_of_range_is_still_reported(rng):
    ids = rng.integers(8000, size=20_000)
    ids[777] = 8000
    with pytest.raises(IndexError, match="8000"):
        ow.jit(lambda x, i: ow.segment_sum(x, i, 8000))(np.ones((20_000, 64), "float32"), ids)
