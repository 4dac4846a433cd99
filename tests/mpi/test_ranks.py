import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opweave as ow

BIN = Path(sys.executable).parent


def run(ranks, *arguments, script="on_ranks.py"):
    command = [
        BIN / "mpiexec",
        "-n",
        ranks,
        BIN / "opweave",
        "run",
        Path(__file__).with_name(script),
        *arguments,
    ]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, check=False)


def succeeds(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_collectives_and_their_derivatives_match_one_process():
    succeeds(3, "collectives")


def test_no_collective_is_dropped_or_reordered():
    succeeds(2, "order")


@pytest.mark.parametrize(
    "cut", [4, pytest.param(3, marks=pytest.mark.slow), pytest.param(0, marks=pytest.mark.slow)]
)
def test_two_ranks_match_one_process_on_whole_batches(cut, tmp_path):
    succeeds(1, "training", tmp_path / "whole")
    succeeds(2, "training", tmp_path / "part", cut)
    whole, first, second = (
        dict(np.load(tmp_path / f"{name}.npz")) for name in ("whole_0", "part_0", "part_1")
    )
    for name, wanted in whole.items():
        np.testing.assert_array_equal(first[name], second[name])
        np.testing.assert_allclose(first[name], wanted, rtol=0, atol=1e-6)


def test_ranks_drop_other_elements_but_keep_equal_weights(tmp_path):
    succeeds(2, tmp_path / "step.safetensors", script="dropout_on_ranks.py")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["early"], "planted"),
        (["failing", "raise"], "planted"),
        (["failing", "exit"], "rank 0 calls all_reduce on float64[1], but rank 1 has exited"),
        (["failing", "shape"], "calls all_reduce on float64[2]"),
    ],
)
def test_a_rank_that_fails_ends_the_job(arguments, message):
    done = run(2, *arguments)
    assert done.returncode != 0
    assert message in done.stderr


def test_bad_arguments():
    with pytest.raises(ValueError, match="no rank 1 among 1"):
        ow.mpi.broadcast(1.0, 1)
    with pytest.raises(ValueError, match="equally many rows"):
        ow.mpi.shard(np.ones(2), np.ones(3))
    with pytest.raises(ow.mpi.RankError, match="built for 2 rank"):
        ow.evaluate(ow.published_ops(ow.mpi)["all_gather"](1.0, ranks=2))
