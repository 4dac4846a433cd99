"""Equal work is done once within a plan, and nothing of it outlives the plan's making."""

import numpy as np

import opweave as ow
from opweave.graph.memo import memoised, memoising


def test_results_are_kept_only_within_their_own_block():
    calls = []
    ask = memoised(calls.append)  # its result is None, which must be kept like any other
    ask("outside"), ask("outside")
    with memoising():
        ask("outer"), ask("outer")
        with memoising():
            ask("outer")
        ask("outer")
    ask("outer")
    assert calls == ["outside"] * 2 + ["outer"] * 3


def test_equal_layers_do_not_ask_a_type_rule_again():
    calls = []

    def types(dtype):
        calls.append(dtype)
        return dtype, dtype

    @ow.elementwise(types=types)
    def halve(x):
        return x / 2

    def calls_to_plan(layers):
        x = y = ow.input("x", (3,), "float64")
        for _ in range(layers):
            y = halve(y)
        calls.clear()
        np.testing.assert_array_equal(ow.compile([x], y)(np.ones(3)), [0.5**layers] * 3)
        return len(calls)

    assert calls_to_plan(20) == calls_to_plan(2)
