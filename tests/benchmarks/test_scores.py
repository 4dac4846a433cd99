"""Which times count and what the ratios are, on figures worked out by hand."""

import pytest

from benchmarks.report import report
from benchmarks.rounds import Schedule
from benchmarks.scores import faults, losses_agree, score
from benchmarks.worker import Measurement

LOSSES = [2.0, 1.9995, 1.999]


def runs(*seconds, losses=LOSSES):
    return [Measurement("engine 1.0", value, 1.0, 2**20, losses) for value in seconds]


@pytest.mark.parametrize(
    ("other", "agree"),
    [
        ([2.000001, 1.999501, 1.999], True),
        ([2.1, 2.0995, 2.099], False),
        ([2.0, 2.0, 2.0], False),  # close, but it learns nothing
        ([2.0, float("nan"), 1.999], False),
        ([2.0, float("inf"), 1.999], False),
    ],
)
def test_losses_agree(other, agree):
    assert losses_agree(LOSSES, other) == losses_agree(other, LOSSES) == agree


def test_the_ratio_is_the_median_of_the_rounds_against_the_best_peer():
    # Against jax the rounds give 2, 5 and 3; the ratio of the medians would be 5.
    assert score({"opweave": runs(1, 2, 4), "tf": runs(4, 8, 1), "jax": runs(2, 10, 12)}) == ("jax", 3)


def test_no_ratio_after_a_fault():
    wrong = runs(1, losses=[3.0, 2.9, 2.8])
    cases = [
        ({"opweave": wrong, "tf": runs(2)}, {"opweave": "differs"}),
        ({"opweave": runs(1), "tf": wrong, "jax": runs(2)}, {"tf": "differs"}),
        ({"opweave": runs(1), "tf": runs(2), "jax": []}, {"jax": "failed"}),
    ]
    for rounds, expected in cases:
        assert faults(rounds) == expected
        assert score(rounds) is None


def test_the_report_gives_the_geometric_mean_of_the_models_that_count():
    results = {
        "a": {"opweave": runs(0.001), "tf": runs(0.002)},
        "b": {"opweave": runs(0.1), "tf": runs(0.8)},
        "c": {"opweave": [], "tf": runs(1)},
    }
    text = " ".join(report(results, Schedule(["opweave", "tf"], 1, 1.0, "python", cold=True)).split())
    assert "| a | 1.00 | 2.00 | tf | 2.00x | | b | 100 | 800 | tf | 8.00x | | c | failed | 1000 | | |" in text
    assert "4.00x (2 of 3 models)" in text
