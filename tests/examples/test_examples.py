"""A short run of each example, held to what it should have learnt by then."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import opweave as ow

FOLDER = Path(__file__).parents[2] / "scripts" / "examples"
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FOLDER)
    return lambda name, **options: runpy.run_path(str(FOLDER / f"{name}.py"))["main"](**options)


def test_spiral(example):
    assert example("spiral", epochs=40) > 0.98
    angle = 2 * np.pi * (np.arange(3) / 3 + 0.5)
    assert ow.load("spiral.safetensors")(0.5 * np.c_[np.cos(angle), np.sin(angle)]).tolist() == [0, 1, 2]


def test_logistic(example):
    most_likely = [1.95304, -0.99344, 0.50595, 0.01501, -0.42895]  # by scikit-learn, on the same sample
    np.testing.assert_allclose(example("logistic"), most_likely, atol=1e-3)


def test_convnet(example):
    assert example("convnet", epochs=6) > 0.97
    assert imread("convnet.png").std() > 0.1


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_convnet_on_fashion_mnist(example):
    accuracy = example("convnet", data=FASHION, epochs=2)
    assert accuracy >= 0.9
    assert example("convnet", data=FASHION, epochs=2, precision="bfloat16") > accuracy - 0.005


def test_vae(example):
    assert example("vae", steps=1500) > 0.35
    assert imread("vae.png").std() > 0.1


def test_wgan_gp(example):
    samples, real = example("wgan_gp", steps=400), ow.train.load_digits()[0].images
    assert np.abs(samples.mean(0) - real.mean(0)).mean() < 0.06  # 0.31 for blank images
    assert np.corrcoef(samples.std(0).ravel(), real.std(0).ravel())[0, 1] > 0.8
    assert imread("wgan_gp.png").std() > 0.1


def test_burgers(example):
    assert example("burgers", viscosity=0.05, points=1000, steps=400) < 0.01


def test_neural_ode(example):
    assert example("neural_ode") < 0.15
    assert imread("neural_ode.png").std() > 0.05


def test_the_neural_odes_solver_adapts_its_steps():
    solve = runpy.run_path(str(FOLDER / "neural_ode.py"))["solve"]

    def decayed(rate):
        return solve(lambda y: -rate * y, ow.ones(1, "float64"), ow.ones((), "float64"), 1e-8)

    rates = np.array([0.1, 3.0])
    ends, attempts = ow.jit(ow.vmap(decayed))(rates)
    slopes = ow.jit(ow.vmap(ow.grad(lambda rate: decayed(rate)[0][0])))(rates)
    np.testing.assert_allclose([ends[:, 0], -slopes], [np.exp(-rates)] * 2, rtol=1e-5)
    assert attempts[1] > 5 * attempts[0]


def test_gaussian_process(example):
    found = example("gaussian_process", points=200)
    assert found["noise"] == pytest.approx(0.2, rel=0.15)
    assert found["error"] < 0.07
    assert imread("gaussian_process.png").std() > 0.05


@pytest.mark.slow
def test_kalman(example):
    found, truth = example("kalman"), {"decay": 0.95, "angle": 0.3, "drive": 0.2, "noise": 0.5}
    assert all(abs(found[name][0] - truth[name]) < 3 * found[name][1] < 0.02 for name in truth)


def test_embeddings(example, rng):
    topics = [["cat", "dog", "horse", "goat", "sheep", "cow"], ["één", "twee", "drie", "vier", "vijf", "zes"]]
    topics += [[first + second for second in "abcdef"] for first in "ghijklmnop"]
    lines = (" ".join(rng.choice(topics[topic], 200)) for topic in rng.integers(len(topics), size=150))
    Path("text").write_text("\r\n".join(lines), "utf-8-sig")
    nearest = example("embeddings", text=Path("text"), epochs=5)
    assert all({word, *nearest[word]} == set(topic) for topic in topics for word in topic)


def test_gpt(example):
    line = "the quick brown fox jumps over the lazy dog. "
    Path("text").write_text(line * 50)
    sample = example("gpt", text=Path("text"), steps=300, context=32, width=32, layers=1, length=100)
    assert sample[20:] in line * 4


def test_hmc(example):
    means, spreads = example("hmc")
    school = runpy.run_path(str(FOLDER / "hmc.py"))
    # With the schools' own effects integrated out, the posterior fits on a grid.
    mean, spread = np.meshgrid(np.linspace(-20, 30, 200), np.arange(0.025, 60, 0.05))
    variances = spread[..., None] ** 2 + school["ERRORS"] ** 2
    fit = -np.sum((school["EFFECTS"] - mean[..., None]) ** 2 / variances + np.log(variances), -1) / 2
    weights = np.exp(fit - mean**2 / 50) / (1 + spread**2 / 25)
    for draws, grid in ((means, mean), (spreads, spread)):
        exact = [np.average(grid**power, weights=weights) for power in (1, 2)]
        np.testing.assert_allclose([draws.mean(), np.mean(draws**2)], exact, rtol=0.04)


def test_an_example_runs_from_the_shell():
    done = subprocess.run(
        [sys.executable, FOLDER / "logistic.py", "--steps", "300"], capture_output=True, text=True, check=True
    )
    assert "bias -0.43" in done.stdout
