"""A Gaussian process finds its length scale, amplitude and noise from the marginal likelihood of its data."""

from pathlib import Path

import numpy as np
import scipy.optimize
import typer
from matplotlib.figure import Figure

import opweave as ow


def covariance(logs: ow.Tensor, a: ow.Tensor, b: ow.Tensor) -> ow.Tensor:
    """The squared exponential kernel. `logs` has the logarithms of length scale, amplitude and noise."""
    return ow.exp(2 * logs[1] - ((a[:, None] - b) / ow.exp(logs[0])) ** 2 / 2)


def factor(logs: ow.Tensor, x: ow.Tensor) -> ow.Tensor:
    return ow.linalg.cholesky(covariance(logs, x, x) + ow.exp(2 * logs[2]) * np.eye(len(x)))


def surprise(logs: ow.Tensor, x: ow.Tensor, y: ow.Tensor) -> ow.Tensor:
    """The negative log marginal likelihood, but for a constant."""
    lower = factor(logs, x)
    return ow.sum(ow.linalg.solve_triangular(lower, y, lower=True) ** 2) / 2 + ow.sum(ow.log(ow.diag(lower)))


@ow.jit
def predict(logs: ow.Tensor, x: ow.Tensor, y: ow.Tensor, at: ow.Tensor) -> tuple[ow.Tensor, ow.Tensor]:
    """The mean and the standard deviation of the function at new places."""
    lower, across = factor(logs, x), covariance(logs, x, at)
    explained = ow.sum(ow.linalg.solve_triangular(lower, across, lower=True) ** 2, axis=0)
    return ow.linalg.cho_solve((lower, True), y) @ across, ow.sqrt(ow.exp(2 * logs[1]) - explained)


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * x) + 0.5 * np.cos(x)


def main(
    points: int = 400, noise: float = 0.2, picture: Path = Path("gaussian_process.png")
) -> dict[str, float]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, points)
    y = truth(x) + noise * rng.normal(size=points)

    objective = ow.jit(ow.value_and_grad(surprise))
    logs = scipy.optimize.minimize(objective, np.zeros(3), (x, y), jac=True, bounds=[(-5, 3)] * 3).x

    at = np.linspace(-7, 7, 281)
    mean, spread = predict(logs, x, y, at)
    figure = Figure((8, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="x", ylabel="y")
    axes.fill_between(at, mean - 2 * spread, mean + 2 * spread, alpha=0.3, label="two standard deviations")
    axes.plot(at, truth(at), "--", label="truth")
    axes.plot(x, y, "k.", markersize=2)
    axes.legend()
    figure.savefig(picture)
    found = dict(zip(("length", "amplitude", "noise"), np.exp(logs).tolist(), strict=True))
    found["error"] = float(np.std((mean - truth(at))[abs(at) < 5]))
    print(", ".join(f"{name} {value:.3f}" for name, value in found.items()) + f". Wrote {picture}")
    return found


if __name__ == "__main__":
    typer.run(main)
