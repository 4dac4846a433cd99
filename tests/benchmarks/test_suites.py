"""The suites of loops, science and third-party ops at tiny sizes, on opweave."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import targets
from benchmarks.rounds import Schedule, workers_for
from benchmarks.suites.catalogue import SUITES, WORKLOADS
from benchmarks.suites.report import report
from benchmarks.suites.worker import Measurement, measure

# Sizes, then the value and the norm of its gradient in JAX 0.10.
RECORDED = {
    "orbit": ([3, 20], 0.01491901, 2.678462e-06),
    "kalman": ([3, 2, 9], 1.754131, 0.8438773),
    "process": ([7, 2], 7.493186, 68.26665),
    "spectral": ([16, 6], 0.3741033, 0.5574167),
    "hmm": ([3, 7], -0.2268784, 0.1447493),
    "cable": ([5, 30], 0.4475516, 5.041173e-06),
    "gru": ([6, 2, 3, 4], 0.08510087, 0.1349631),
    "ensemble": ([5, 9], 1.178527, 0.004033976),
    "laplacian": ([5, 3, 4], 0.9730339, 0.3780941),
    "forces": ([7], -0.03014004, 0.09165099),
    "wave": ([6, 5], 0.7101096, 2.546236),
    "ode": ([9], 0.2435838, 0.1759114),
    "paths": ([11, 4], 0.04009835, 0.7037537),
    "posterior": ([13, 3, 4], -10.89491, 6.082115),
    "mixture": ([9, 3, 4], -0.2699262, 0.9493215),
    "graph": ([7, 20, 5], 0.002078413, 0.006078748),
    "attention": ([2, 7, 4], 0.2888189, 0.163495),
    "mobile": ([2, 5, 3], 0.8534242, 0.1545519),
    "elementwise": ([5, 7], 1.414151, 0.2481183),
    "index_map": ([2, 3, 2], 2.458722, 0.2613386),
    "reduction": ([5, 7], 2.991423, 1.371541),
    "contraction": ([2, 6, 3, 4], 2.133276, 1.276105),
    "general": ([2, 6, 3], 1.447694, 0.7661922),
}
RUN = Measurement("engine 1.0", 0.01, 0.5, 0, "float64", 2.0, [3.0, 4.0])


@pytest.mark.parametrize(
    "name", [name for title in ("loops", "science", "ops") for name in SUITES[title].workloads]
)
def test_results_are_those_of_the_peers(name):
    tiny, *wanted = RECORDED[name]
    found = measure("opweave", name, tiny, seconds=0)
    assert [found.value, math.hypot(*found.gradient_norms)] == pytest.approx(wanted, rel=1e-5)


def test_every_workload_has_a_target():
    for title, suite in SUITES.items():
        assert targets.SUITE_SPEEDUPS[title].keys() == suite.workloads.keys()


def test_the_command_measures_what_it_is_asked_for(tmp_path, run_command):
    tiny, value, _ = RECORDED["ode"]
    (tmp_path / "sizes.json").write_text(json.dumps({"ode": tiny}))
    files = ["--sizes", tmp_path / "sizes.json", "--json", tmp_path / "out.json"]
    options = ["--engines", "opweave", "--rounds", 2, "--seconds", 0, "--keep-caches"]
    result = run_command("science", "ode", *options, *files)
    assert result.returncode == 0, result.stderr
    runs = json.loads((tmp_path / "out.json").read_text())["results"]["ode"]["opweave"]
    assert [run["value"] for run in runs] == pytest.approx([value] * 2, rel=1e-5)


def test_priming_caches_the_scalar_code_and_no_kernels():
    tiny = RECORDED["ode"][0]
    with workers_for(Schedule(["opweave"], 1, 0, "python", cold=True)) as workers:
        workers.environment["PYTHONPROFILEIMPORTTIME"] = "1"  # which names the modules on stderr
        folder = Path(workers.environment["OPWEAVE_CACHE_DIR"], "code")
        primer = workers.run("opweave", "benchmarks.suites.priming", "opweave", "ode", *tiny)
        primed = set(folder.iterdir())
        worker = workers.run("opweave", "benchmarks.suites.worker", "opweave", "ode", 0, *tiny)
        assert primer.returncode == worker.returncode == 0
        assert primed < set(folder.iterdir())
    assert "numba.core" in primer.stderr
    assert "numba.core" not in worker.stderr


def test_the_old_jax_has_its_own_interpreter_and_random_sizes_repeat(run_command):
    options = ["--engines", "old-jax", "--old-jax-python", "false", "--random-sizes"]
    first, again, other = (run_command("loops", "hmm", *options, seed) for seed in (1, 1, 2))
    assert first.returncode == 1
    assert "| hmm | failed |" in " ".join(first.stdout.split())
    assert first.stdout == again.stdout != other.stdout


def test_too_few_sizes_are_refused(tmp_path, run_command):
    (tmp_path / "sizes.json").write_text('{"orbit": [4]}')
    result = run_command("loops", "--engines", "opweave", "--sizes", tmp_path / "sizes.json")
    assert result.returncode == 2
    assert "orbit needs [bodies, steps], not [4]" in result.stderr


def test_pytorch_is_spared_the_loops_that_it_would_unroll_for_minutes():
    def engines(name, sizes):
        return [engine for engine in SUITES["science"].engines if WORKLOADS[name].suits(engine, sizes)]

    assert engines("forces", [10**6]) == SUITES["science"].engines
    assert engines("ode", [300]) == ["opweave", "jax", "old-jax", "eager"]
    assert engines("ode", [10**6]) == ["opweave", "jax", "old-jax"]


@pytest.mark.parametrize(
    "change", [{"value": 2.001}, {"value": math.nan}, {"gradient_norms": [4.0, 3.0]}, {"dtype": "float32"}]
)
def test_only_times_of_results_that_agree_count(change):
    slow = replace(RUN, step_seconds=0.06, first_seconds=2.0)
    results = {
        "ode": {"opweave": [RUN], "jax": [slow]},
        "forces": {"opweave": [replace(RUN, **change)], "jax": [slow], "compile": [slow]},
    }
    schedule = Schedule(["opweave", "jax", "compile"], 1, 1.0, "python", cold=True)
    text = " ".join(report("science", results, schedule).split())
    assert "| ode | 10.0 | 60.0 | | jax | 6.00x |" in text
    assert "| forces | differs | 60.0 | 60.0 | | |" in text
    assert "6.00x (1 of 2 workloads)" in text
    assert "| ode | 0.50 | 2.00 | | 0.25 |" in text
