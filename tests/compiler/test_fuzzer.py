"""Random graphs give NumPy's values on every target. `scripts/fuzz` runs many more."""

import statistics

import numpy as np
import processes
import pytest

from fuzzer import batches, bounded, checking, drawing
from fuzzer.batches import Setting
from fuzzer.reference import FUNCTIONS
from fuzzer.regions import drawing as region_drawing


def assert_no_faults(seeds, setting, family="plain"):
    outcomes = list(batches.run(seeds, setting, family=family))
    faults = [f"Graph {outcome.seed}: {outcome.fault}" for outcome in outcomes if outcome.fault]
    assert not faults, "\n\n".join(faults)
    # Each graph counts alike: three roundings to bfloat16 exceed 1%, and one graph may have most elements.
    assert statistics.mean(outcome.tight / outcome.elements for outcome in outcomes if outcome.elements) > 0.5


@pytest.mark.parametrize("first", range(0, 600, batches.BATCH))
def test_random_graphs(first):
    setting = Setting.of(first)
    assert_no_faults(range(first, first + (18 if setting.small else 6)), setting)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(600, 1800, batches.BATCH))
def test_more_random_graphs(first):
    assert_no_faults(range(first, first + batches.BATCH), Setting.of(first, [*batches.LEVELS, "neon"]))


@pytest.mark.parametrize("first", range(0, 300, batches.BATCH))
def test_random_graphs_with_regions(first):
    setting = Setting.of(first)
    assert_no_faults(range(first, first + (6 if setting.small else 3)), setting, "regions")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(300, 700, batches.BATCH))
def test_more_random_graphs_with_regions(first):
    setting = Setting.of(first, [*batches.LEVELS, "neon"])
    assert_no_faults(range(first, first + batches.BATCH), setting, "regions")


def test_the_fuzzer_notices_a_loop_that_skips_a_step(monkeypatch):
    """Again it is the oracle that errs."""
    right = FUNCTIONS["region.fori_loop"]
    monkeypatch.setitem(FUNCTIONS, "region.fori_loop", lambda _lower, *rest: right(1, *rest))

    def check_those_with_the_loop():
        for graph in (region_drawing.draw(seed, 256) for seed in range(100)):
            if "fori_loop(0, " in str(graph):
                checking.check(graph, checking.Tally())

    with np.errstate(all="ignore"), pytest.raises(checking.WrongValueError):
        check_those_with_the_loop()


def test_the_fuzzer_notices_a_small_error(monkeypatch):
    """Here it is the oracle that errs, by a thousandth in each hyperbolic tangent."""
    right = FUNCTIONS["tanh"]
    monkeypatch.setitem(FUNCTIONS, "tanh", lambda x: bounded.multiply(right(x), 1.001))

    def check_those_with_tanh():
        for graph in (drawing.draw(seed, 256) for seed in range(100)):
            if "tanh" in str(graph):
                checking.check(graph, checking.Tally())

    with np.errstate(all="ignore"), pytest.raises(checking.WrongValueError):
        check_those_with_tanh()


def test_poison_shows_an_element_that_a_kernel_skips_or_oversteps():
    script = """
@ow.op
def filled(x, *, count):
    return x.spec

@filled.cpu
def _(x, out, *, count):
    for i in range(count):
        out[i] = 1

x = ow.input("x", (3,))
print(*ow.compile([x], filled(x, count=2) + 1)(np.zeros(3)))
try:
    ow.compile([x], filled(x, count=4))(np.zeros(3))
except AssertionError as error:
    print(error)
"""
    found = processes.output(script, OPWEAVE_TEST_MODES="poison")
    assert " ".join(found) == "2.0 2.0 nan a kernel wrote outside result 0"


def test_a_misspelt_mode_is_refused():
    with pytest.raises(AssertionError, match=r"OPWEAVE_TEST_MODES takes .*, not 'smal'"):
        processes.output("", OPWEAVE_TEST_MODES="smal")
