"""That each experiment runs, at tiny sizes. What it measures is not held to anything here."""

import pytest

from benchmarks.overheads import chains, stopping, worker

MLP = ("mlp_small", [5, 3, 7, 4], 0)


@pytest.mark.parametrize(
    ("experiment", "arguments", "count"),
    [
        (worker.new_batches, ([3, 10, 1, 3, 4, 5, 6], [2, 4]), 2),
        (worker.every_length, ([2, 5, 8, 2, 1], 1), 1),
        (worker.busy_core, MLP, 1),
        (worker.idle_workers, MLP, 1),
        (worker.large_table, (20, 10, 0), 1),
    ],
)
def test_an_experiment_gives_its_pairs(experiment, arguments, count):
    pairs = experiment(*arguments)
    assert len(pairs) == count
    assert all(ours >= 0 and other > 0 for ours, other in pairs)


@pytest.mark.slow
def test_a_chain_has_a_time_for_each_stage():
    assert [seconds > 0 for seconds, _ in chains.costs(30)] == [True] * len(chains.STAGES)


@pytest.mark.slow
def test_each_kind_of_work_is_stopped():
    assert [wait > 0 for wait, _ in worker.ctrl_c(1, [0.1])] == [True] * len(stopping.WORK)


def test_a_measure_whose_peer_fails_is_reported(run_command):
    result = run_command("overheads", "call", "--peer-python", "false", "--rounds", 1, "--seconds", 0)
    assert result.returncode == 1
    assert "| 0.5x | failed |" in " ".join(result.stdout.split())
