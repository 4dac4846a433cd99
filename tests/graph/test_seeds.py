"""Which draws a seed repeats, and which it keeps apart."""

import itertools

import numpy as np
import pytest
from processes import output

import opweave as ow


def noise():
    return ow.random.normal(size=8)


def test_ops_built_under_different_seeds_never_agree():
    ops = []
    for seed in (None, 0, 1, np.int64(2), None, 2**70, [1, 2]):
        ow.seed(seed)
        ops += [noise(), noise()]
    function = ow.compile([], ops)
    for seed in (None, 0, 1, 2, 3):
        for a, b in itertools.combinations(function(), 2):
            assert not np.isin(a, b).any()
        ow.seed(seed)


@pytest.mark.parametrize("same", [5, np.int32(5)])
def test_building_again_under_a_seed_repeats_the_draws(same):
    ow.seed(5)
    first = ow.evaluate(noise())
    ow.seed(same)
    np.testing.assert_array_equal(ow.evaluate(noise()), first)


def test_a_seed_restarts_ops_that_were_built_under_another():
    ow.seed(0)
    function = ow.compile([], noise())
    draws = [function()]
    for seed in (1, 2, 1, 0):
        ow.seed(seed)
        draws.append(function())
    assert [[(a == b).all() for b in draws].index(True) for a in draws] == [0, 1, 2, 1, 0]


def test_ops_built_before_any_seed_repeat_in_another_process():
    script = "s = ow.RandomStream(); ow.seed(3); print(s.numpy())"
    assert output(script) == output(script)
