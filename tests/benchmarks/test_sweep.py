"""The sweep's table, its comparison of results, and its command."""

import json
import subprocess

import numpy as np
import pytest

from benchmarks.sweep import cases, rounds
from benchmarks.sweep.engines import load
from benchmarks.sweep.fingerprints import of_draws, of_values
from benchmarks.sweep.report import report
from benchmarks.sweep.worker import MARK, Timing, measure

VALUES = np.random.default_rng(0).standard_normal((300, 300), np.float32)


def test_no_two_lines_share_a_name():
    assert len(cases.LINES) == sum(1 + case.differentiated for case in cases.CASES)


def test_a_line_must_have_every_word_of_some_filter():
    assert cases.matching([]) == list(cases.LINES)
    found = cases.matching(["depthwise backward", "inference mlp"])
    assert found == ["conv depthwise 8x28x28x96 3x3x1x96 +backward", "inference mlp 1x784 forward"]


@pytest.mark.parametrize(
    ("other", "agree"),
    [
        (VALUES * np.float32(1 + 1e-6), True),
        (VALUES * np.float32(1.001), False),
        (VALUES.T, False),
        (VALUES.reshape(-1), False),
        (np.where(VALUES.max() == VALUES, 0, VALUES), False),
        (np.where(VALUES.max() == VALUES, np.nan, VALUES), False),
    ],
)
def test_fingerprints_tell_rounding_from_error(other, agree):
    assert of_values(VALUES).agrees_with(of_values(other)) == agree


def test_integers_must_be_equal_whatever_their_width():
    exact = of_values(np.arange(100_000))
    assert exact.agrees_with(of_values(np.arange(100_000, dtype=np.int32)))
    assert not exact.agrees_with(of_values(np.arange(100_000).clip(1)))


def test_draws_need_the_same_moments_and_must_be_fresh():
    a, b, c = np.random.default_rng(0).random((3, 100_000))
    assert of_draws(a, b).agrees_with(of_draws(b, c))
    assert not of_draws(a, b).agrees_with(of_draws(2 * b, c))
    assert not of_draws(a, b).agrees_with(of_draws(a, a))


def test_a_backward_line_gives_the_result_and_every_gradient():
    line = cases.LINES["matmul square 64x64 +backward"]
    a, b, dy = (line.case.inputs[0].array(seed) for seed in range(3))
    expected = Timing("", 0, [of_values(a @ b), of_values(dy @ b.T), of_values(a.T @ dy)])
    assert measure(load("opweave"), line, seconds=0).agrees_with(expected)


def test_the_worst_line_comes_first():
    def timed(ours, peer, values=VALUES):
        return {
            "opweave": [Timing("", ours / 1e6, [of_values(values)])],
            "jax": [Timing("", peer / 1e6, [of_values(VALUES)])],
        }

    text = " ".join(report({"a": timed(1, 2), "b": timed(3, 2), "c": timed(1, 2, -VALUES)}, 1).split())
    assert (
        "| c | differs | 2.00 | | | | "
        "| b | 3.00 | 2.00 | jax | 1.50x | missed | "
        "| a | 1.00 | 2.00 | jax | 0.50x | met |"
    ) in text
    assert "1 of 3 lines" in text


def test_the_lines_after_a_crash_are_still_timed():
    class Crashing:
        def run(self, engine, module, _engine, seconds, first, *others):
            timing = {"version": "", "step_seconds": 1, "results": []}
            printed = ["ready"] if first == "fatal" else ["ready", timing]
            output = "\n".join(MARK + json.dumps(one) for one in printed)
            return subprocess.CompletedProcess([], -11, output, "")

    outcomes = rounds._turn(Crashing(), "opweave", ["a", "fatal", "b"], 0)
    assert [outcome is not None for outcome in outcomes] == [True, False, True]


def test_peers_can_come_from_an_earlier_file(tmp_path, run_command):
    result = of_values(cases.LINES[cases.TRIVIAL_LINE].case.inputs[0].array(0) + 1)
    runs = [{"version": "JAX", "step_seconds": s, "results": [vars(result)]} for s in (1.0, 2.0, 9.0)]
    (tmp_path / "peers.json").write_text(json.dumps({"lines": {cases.TRIVIAL_LINE: {"jax": runs}}}))
    done = run_command("sweep", "add one", "--peers-from", tmp_path / "peers.json", "--rounds", 1)
    assert done.returncode == 0, done.stderr
    assert "Not from one run" in done.stdout
    assert "| 2000000 | jax |" in " ".join(done.stdout.split())


@pytest.mark.parametrize("text", ["{", "[]", '{"results": {}}', '{"lines": {"a": {"opweave": []}}}'])
def test_a_file_without_peers_is_refused(text, tmp_path):
    (tmp_path / "peers.json").write_text(text)
    with pytest.raises(ValueError, match=r"peers\.json|Expecting"):
        rounds.earlier_peers(tmp_path / "peers.json", 1)
