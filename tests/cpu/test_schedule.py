"""What the CPU's own passes decide, on the printed IR and the printed schedule."""

import numpy as np
import pytest
from passes import printed

import opweave as ow
from opweave.modes import Modes
from opweave_cpu import target


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    monkeypatch.setattr(target, "MODES", Modes(cpus=2))
    target.machine_cpus.cache_clear()
    yield
    target.machine_cpus.cache_clear()


def test_softmax_is_one_sweep():
    x = ow.input("x", (512, 1024))
    wanted = "phase 0\n  sweep of 512 rows: max | subtract + exp + sum + divide | multiply"
    assert printed("schedule", [x], ow.nn.softmax(x)) == wanted


def test_layers_follow_each_other_row_by_row_and_a_column_sum_ends_the_phase():
    x, w = ow.input("x", (2048, 64)), ow.Variable(np.ones((64, 64), "f"))
    y = ow.tanh(ow.tanh(x @ w) @ w)
    lines = printed("schedule", [x], y - y.max(0)).splitlines()
    assert lines[:2] == ["phase 0", "  sweep of 2048 rows: matmul + tanh | matmul + tanh | max"]
    assert lines[-1].endswith("subtract")


def test_a_sum_down_the_columns_keeps_a_partial_result_for_each_task():
    x = ow.input("x", (512, 1024))
    text = printed("split reductions", [x], x.sum(0))
    assert "store partial work0[1024*t1 + i1] = %1\nfor i1<1024, reduce t1<4\n" in text


def test_each_convolution_pads_its_own_copy_within_its_sweep():
    x, w = ow.input("x", (16, 16, 16, 8)), ow.Variable(np.ones((3, 3, 8, 8), "f"))
    outputs = [ow.nn.conv2d(x, w), ow.nn.conv2d(x, 2 * w)]
    assert printed("arrange for the CPU", [x], outputs).count("barrier(") == 2
    # Whether the cached phases also pack the filters depends on the width of the vectors.
    *cached, last, first_sweep, second_sweep = printed("schedule", [x], outputs).splitlines()
    assert all(line.endswith("(cached)") for line in cached if line.startswith("phase"))
    assert any(line.endswith("rows: multiply") for line in cached)
    assert last.startswith("phase")
    assert first_sweep == second_sweep == "  sweep of 16 rows: convolve | convolve"


def test_weights_are_packed_once_only_if_they_are_not_updated():
    x, w = ow.input("x", (2, 512)), ow.Variable(np.ones((512, 512), "f"))
    assert "columns split, right packed by" in printed("arrange for the CPU", [x], x @ w)
    assert printed("schedule", [x], x @ w).startswith("phase 0 (cached)")
    assert "right in place" in printed("arrange for the CPU", [x], x @ w, {w: w * 2})


def test_a_weights_gradient_splits_its_depth_and_a_transposed_operand_is_packed():
    x, y = ow.input("x", (4096, 32)), ow.input("y", (4096, 32))
    assert "depth split" in printed("arrange for the CPU", [x, y], x.T @ y)
    assert "rows split, right packed by" in printed("arrange for the CPU", [x, y], x @ y[:64].T)


def test_a_few_rows_times_a_transposed_feed_leave_that_feed_in_place():
    x, w = ow.input("x", (16, 512)), ow.input("w", (1024, 512))
    assert "): float32[1024, 16]" in printed("arrange for the CPU", [x, w], x @ w.T)
    assert "): float32[1024, 16]" not in printed(
        "arrange for the CPU", [x], x @ ow.Variable(np.ones(w.shape, "f")).T
    )
    a, b = (np.random.default_rng(0).integers(-4, 5, t.shape).astype("f") for t in (x, w))
    np.testing.assert_array_equal(ow.compile([x, w], x @ w.T)(a, b), a @ b.T)


def test_a_contraction_whose_panels_fit_no_cache_splits_its_depth():
    x, w = ow.input("x", (512, 50_000)), ow.input("w", (50_000, 768))
    assert "depth split" in printed("arrange for the CPU", [x, w], x @ w)


def test_an_inner_product_needs_no_tile():
    x = ow.input("x", (100,))
    assert "dot(" not in printed("arrange for the CPU", [x], x @ x)


def test_work_on_constants_is_done_when_the_plan_is_made():
    x = ow.input("x", (64, 8))
    table = ow.exp(ow.constant(np.ones((8, 8), "f")))
    assert "exp" not in printed("schedule", [x], x @ table)


def test_a_dear_epilogue_of_short_sums_gets_a_kernel_of_its_own(rng):
    x, w = ow.input("x", (3000, 32), "float64"), ow.input("w", (32,), "float64")
    assert "rows: matmul + tanh | matmul + tanh" in printed("schedule", [x, w], ow.tanh(x @ w))
    a, b = rng.uniform(size=x.shape), rng.uniform(size=w.shape) / 16
    np.testing.assert_allclose(ow.compile([x, w], ow.tanh(x @ w))(a, b), np.tanh(a @ b), rtol=1e-13)


def test_weights_that_are_fed_are_packed_before_the_sweep_that_needs_them():
    x, first, second = ow.input("x", (8192, 64)), ow.input("v", (64, 64)), ow.input("w", (64, 64))
    last = printed("schedule", [x, first, second], ow.tanh(x @ first) @ second.T).splitlines()[-1]
    assert last.endswith("rows: matmul + tanh | matmul")


def test_a_broadcast_is_reduced_before_it_is_spread():
    x = ow.input("x", (300, 1))
    y = ow.max(ow.broadcast_to(x, (300, 700)), axis=0)
    assert "keepdims=False): float32[1]" in printed("apply rules", [x], y)
    np.testing.assert_array_equal(ow.compile([x], y)(np.arange(300, dtype="f")[:, None]), np.full(700, 299))
