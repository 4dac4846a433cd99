"""Which times count and what the ratios are, on figures worked out by hand."""

import pytest

from benchmarks import targets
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


def reported(results, flops):
    schedule = Schedule(["opweave", "tf"], 1, 1.0, "python", cold=True)
    return " ".join(report(results, schedule, dict.fromkeys(results, flops), peak_rate=1e11).split())


def test_the_report_gives_the_geometric_mean_of_the_models_that_count():
    results = {
        "pinn": {"opweave": runs(0.001), "tf": runs(0.002)},
        "cnn": {"opweave": runs(0.01), "tf": runs(0.08)},
        "lstm": {"opweave": [], "tf": runs(1)},
    }
    text = reported(results, flops=5e7)
    assert "| pinn | 1.00 | 2.00 | tf | 2.00x | 50% | 4x | missed |" in text
    assert "| cnn | 10.0 | 80.0 | tf | 8.00x | 5% | 1.6x | met |" in text
    assert "| lstm | failed | 1000 | | | | 3x | |" in text
    assert "4.00x (2 of 3 models); target 2.3x, met" in text


def test_a_model_near_the_peak_has_met_its_target():
    text = reported({"pinn": {"opweave": runs(0.001), "tf": runs(0.001)}}, flops=8.5e7)
    assert "| 1.00x | 85% | 4x | met |" in text


def test_the_cold_start_is_the_first_round_and_the_warm_start_the_others():
    def starts(*seconds):
        return [Measurement("engine 1.0", 1.0, value, 2**20, LOSSES) for value in seconds]

    rounds = {"opweave": starts(6, 1, 3), "jax": starts(9, 4, 4), "compile": starts(10, 2, 2)}
    limits = list(targets.of_starts("cnn", rounds, cold=True))
    text = " ".join(targets.table(limits).split())
    assert "torch.compile | 6 s | 10 s | 0.600x | 0.5x | missed |" in text
    assert "JAX | 2.00 s | 4.00 s | 0.500x | 1x | met |" in text
    assert list(targets.of_starts("cnn", rounds, cold=False)) == limits[1:]
    assert targets.table(list(targets.of_starts("cnn", rounds | {"jax": []}, cold=True))).count("failed") == 2
