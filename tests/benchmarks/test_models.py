"""The benchmark's models at tiny sizes, on opweave."""

import json

import pytest

from benchmarks import flops, sizes
from benchmarks.worker import measure

# Sizes, then the first and fifth loss in JAX 0.10. TensorFlow 2.22 and PyTorch 2.13 give the same.
RECORDED = {
    "mlp_small": ([5, 3, 7, 4], 1.278835, 1.277155),
    "cnn": ([3, 10, 1, 3, 4, 5, 6], 2.131434, 2.11096),
    "resnet": ([4, 8, 1, 4, 6, 8], 2.472721, 2.373381),
    "wgan_gp": ([3, 8, 5, 4, 5, 6], 8.804699, 8.700079),
    "pinn": ([9, 5, 5], 0.8607731, 0.8451714),
    "lstm": ([3, 4, 5, 6], 2.389802, 2.389201),
    "transformer": ([2, 5, 8, 2, 1], 4.725685, 4.707968),
}


@pytest.mark.parametrize("model", RECORDED)
def test_losses_are_those_of_the_peers(model):
    tiny, first, fifth = RECORDED[model]
    losses = measure("opweave", model, tiny, seconds=0).losses
    assert (losses[0], losses[4]) == pytest.approx((first, fifth), rel=1e-5)


def test_the_command_measures_what_it_is_asked_for(tmp_path, run_command):
    tiny, first, _ = RECORDED["mlp_small"]
    (tmp_path / "sizes.json").write_text(json.dumps({"mlp_small": tiny}))
    files = ["--sizes", tmp_path / "sizes.json", "--json", tmp_path / "out.json"]
    result = run_command("mlp_small", "--engines", "opweave", "--rounds", 2, "--seconds", 0, *files)
    assert result.returncode == 0, result.stderr
    runs = json.loads((tmp_path / "out.json").read_text())["results"]["mlp_small"]["opweave"]
    assert [run["losses"][0] for run in runs] == pytest.approx([first] * 2, rel=1e-5)


def test_a_peer_that_fails_is_reported(run_command):
    result = run_command("pinn", "--engines", "jax", "--peer-python", "false")
    assert result.returncode == 1
    assert "| pinn | failed |" in " ".join(result.stdout.split())


@pytest.mark.parametrize("text", ["[]", "{", '{"pin": [1]}', '{"pinn": [0, 2]}', '{"pinn": 3}'])
def test_a_bad_file_of_sizes_is_refused(text, tmp_path, run_command):
    (tmp_path / "sizes.json").write_text(text)
    result = run_command("--engines", "opweave", "--sizes", tmp_path / "sizes.json")
    assert result.returncode == 2
    assert "--sizes:" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("seed", range(5))
def test_random_sizes_repeat_and_fit_their_models(seed):
    drawn = sizes.at_random(seed)
    assert drawn == sizes.at_random(seed) != sizes.at_random(seed + 1)
    _, _, width, heads, _ = drawn["transformer"]
    assert width % heads == 0


# As PyTorch 2.13's FlopCounterMode gives them, with attention and the LSTM in plain ops.
@pytest.mark.parametrize(
    ("model", "tiny", "count"),
    [
        ("mlp_small", [5, 3, 7, 4], 1260),
        ("cnn", [3, 10, 1, 3, 4, 5, 6], 127440),
        ("resnet", [4, 9, 2, 4, 6, 8], 2465760),
        ("lstm", [3, 4, 5, 6], 16416),
        ("transformer", [2, 5, 8, 2, 2], 128640),
    ],
)
def test_flops_are_those_that_pytorch_counts(model, tiny, count):
    assert flops.of_step(model, tiny) == count
