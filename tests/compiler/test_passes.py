"""What each pass makes of a small program, so that a lost rewrite, fusion or sweep fails a test."""

import textwrap

import numpy as np
import pytest
from passes import printed, stages

import opweave as ow
from opweave.compiler.rules import without_plugins_rules

FINAL = "simplify axes"


def assert_prints(text, wanted):
    assert text == textwrap.dedent(wanted).strip("\n")


def heads(text):
    return [line for line in text.splitlines() if not line.startswith(" ")]


@pytest.fixture
def x():
    return ow.input("x", (4, 6))


def test_the_passes_run_in_the_order_that_the_pipeline_lists(x):
    assert list(stages([x], x + 1, check_numerics=True)) == [
        *("specialise", "prune regions", "move transposes", "accumulate inside", "simplify regions"),
        *("hoist from loops", "apply rules", "transpose products", "stack sums", "check finite"),
        *("sum collisions first", "narrow rows in lanes"),
        *("arrange for the CPU", "lower to nests", "fuse nests", "remove dead stores", "simplify axes"),
        *("split reductions", "schedule", "link"),
    ]


def test_specialising_expands_composites_and_merges_equal_nodes(x):
    text = printed("specialise", [x], ow.mean(x, 1) + ow.mean(x, 1))
    assert (text.count("sum("), text.count("mean(")) == (1, 0)


def test_a_comparison_of_mixed_signs_is_lowered_even_without_rewrites():
    a, b = ow.input("a", (2,), "int64"), ow.input("b", (2,), "uint64")
    assert "astype(%0, dtype=uint64)" in printed("specialise", [a, b], a < b)
    with without_plugins_rules():
        found = ow.compile([a, b], a < b, fuse=False)([-1, 2**62], [0, 2**62 + 1])
    assert found.tolist() == [True, True]


def test_rules_merge_views_and_apply_algebra(x):
    wanted = """
        %0 = input(): float32[4, 6]
        %1 = gather(%0, [6*i0 - i1 + 5]): float32[4, 6]
        %2 = multiply(%1, %1): float32[4, 6]
        return %2"""
    assert_prints(printed("apply rules", [x], (x.T[::-1] * 1).T ** 2), wanted)


def test_a_contraction_reads_through_a_transpose(x):
    wanted = """
        %0 = input(): float32[4, 6]
        %1 = dot(%0, %0, summed=(4,), offsets=(i0 + 6*i2, 6*i2 + i1)): float32[6, 6]
        return %1"""
    assert_prints(printed("apply rules", [x], x.T @ x).replace("6*i2 + i0", "i0 + 6*i2"), wanted)


def test_shallow_contractions_are_stacked():
    xs = [ow.input(f"x{n}", (2, 16)) for n in range(5)]
    total = sum((x.T @ x for x in xs[1:]), xs[0].T @ xs[0])
    assert printed("apply rules", xs, total).count("dot(") == 5
    assert printed("stack sums", xs, total).count("dot(") == 1


def test_reductions_of_one_tensor_share_a_nest_with_their_epilogue(x):
    wanted = """
        for i0<4, reduce i1<6
          %0 = load input0[6*i0 + i1]
          %1 = reduce sum(%0)
          %2 = float32(%1)
          store result0[i0] = %2
          %4 = multiply(%0, %0)
          %5 = reduce sum(%4)
          %6 = float32(%5)
          %7 = sqrt(%6)
          store result1[i0] = %7"""
    assert_prints(printed(FINAL, [x], [x.sum(1), ow.sqrt((x * x).sum(1))]), wanted)


def test_a_contraction_takes_its_bias_and_activation_and_stores_once(x):
    w, b = ow.Variable(np.ones((6, 8), "f")), ow.Variable(np.ones(8, "f"))
    wanted = """
        for i0<4, i1<8, reduce i2<6
          %0 = contract input0[6*i0 + i2] * variable0[8*i2 + i1] in float32
          %1 = load variable1[i1]
          %2 = add(%0, %1)
          %3 = tanh(%2)
          store result0[8*i0 + i1] = %3"""
    assert_prints(printed(FINAL, [x], ow.tanh(x @ w + b)), wanted)
    assert printed("fuse nests", [x], ow.tanh(x @ w + b)).count("store") == 2


def test_a_concatenation_is_written_in_pieces_on_one_merged_axis(x):
    wanted = """
        for i0<24
          %0 = load input0[i0]
          %1 = tanh(%0)
          store result0[i0] = %1
          store result0[i0 + 24] = %0"""
    assert_prints(printed(FINAL, [x], ow.concatenate([ow.tanh(x), x])), wanted)


def test_a_reshape_splits_an_axis_and_leaves_no_division(x):
    text = printed(FINAL, [x], x.T.reshape(-1) + 1)
    assert len(heads(text)) == 1
    assert "div" not in text
    assert "div(" in printed("lower to nests", [x], x.T.reshape(-1) + 1)


def test_a_dear_value_is_stored_and_a_cheap_one_computed_again(x):
    def count(name):
        y = getattr(ow, name)(x)
        return printed(FINAL, [x], [y.sum(0), y.sum(1)]).count(f"{name}(")

    assert (count("exp"), count("negative")) == (1, 2)


def test_without_fusion_each_op_has_a_nest(x):
    assert len(heads(printed(FINAL, [x], ow.tanh(x * 2) + 1, fuse=False))) == 3


def test_a_sparse_update_sums_into_slots_and_commits_in_place():
    table, k = ow.Variable(np.ones((1000, 4), "f")), ow.input("k", (5,), "int64")
    text = printed(FINAL, [k], [], {table: table - 0.5 * ow.gradients(table[k] ** 2, table)})
    assert heads(text)[-1] == "for i0<5, i1<4 (in place)"
    assert not any("<1000" in head or "<4000" in head for head in heads(text))
    assert text.count("+=") == 2


def test_many_values_meet_in_a_wider_float():
    def widened(count):
        data, ids = ow.input("data", (count,)), ow.input("ids", (count,), "int64")
        return "float64" in printed("sum collisions first", [data, ids], ow.segment_sum(data, ids, 3))

    assert (widened(8), widened(1000)) == (False, True)


def test_checks_fuse_with_what_they_check(x):
    text = printed(FINAL, [x], ow.exp(x), check_numerics=True)
    assert (len(heads(text)), text.count("check finite")) == (1, 1)


def test_a_nest_that_loses_its_reduction_runs_over_all_its_axes(x):
    y = ow.exp(x)
    (nest,) = stages([x], [y, y.sum(1)])["remove dead stores"].items
    assert len(nest.reduction_axes) == 1
    assert nest.pruned(lambda store: store.buffer.size == y.size).reduction_axes == ()
