"""A loop or a branch must run for its effects, even if none of its results is needed."""

import numpy as np
import pytest

import opweave as ow


def in_a_branch(x):
    ow.cond(x < 0, lambda: (ow.print(x, "seen"), None)[1], lambda: None)


def in_a_loop(x):
    ow.fori_loop(0, ow.astype(x < 0, "int64"), lambda _, c: (ow.print(x, "seen"), c)[1], 0.0)


def in_a_scan(x):
    ow.scan(lambda c, v: (c, in_a_branch(v)), x, x[None])


@pytest.mark.parametrize("show", [in_a_branch, in_a_loop, in_a_scan])
@pytest.mark.parametrize("nested", [False, True])
def test_only_an_effect(capsys, show, nested):
    def f(xs):
        if nested:
            return ow.scan(lambda total, x: (total + x, show(x)), 0.0, xs)[0]
        show(xs[0]), show(xs[1])
        return xs.sum()

    assert ow.jit(f)(np.array([-1.0, 3.0])) == 2
    assert capsys.readouterr().out == "seen: -1.0\n"


@pytest.mark.parametrize("nested", [False, True])
def test_a_scan_whose_carries_never_change(capsys, nested):
    def show(xs):
        return ow.scan(lambda c, x: ((ow.print(x, "seen"), c)[1], None), xs, xs)[0]

    ow.jit((lambda xs: ow.fori_loop(0, 1, lambda _, c: show(c) + 1, xs)) if nested else show)(np.ones(2))
    assert capsys.readouterr().out == 2 * "seen: 1.0\n"
