"""A float64 physics-informed net for u_t + u u_x = nu u_xx with u(0, x) = -sin(pi x): Adam, then L-BFGS."""

from pathlib import Path

import numpy as np
import scipy.optimize
import typer
from matplotlib.figure import Figure

import opweave as ow


def exact(t: np.ndarray, x: np.ndarray, viscosity: float) -> np.ndarray:
    """Cole and Hopf's solution, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    y = np.pi * (x[..., None] - np.sqrt(4 * viscosity * t[..., None]) * nodes)
    density = weights * np.exp(-np.cos(y) / (2 * np.pi * viscosity))
    return -(np.sin(y) * density).sum(-1) / density.sum(-1)


def main(
    viscosity: float = 0.01 / np.pi,
    points: int = 8000,
    steps: int = 3000,
    picture: Path = Path("burgers.png"),
) -> float:
    ow.seed(0)
    net = ow.train.Sequential(*(ow.train.Dense(24, ow.tanh) for _ in range(5)), ow.train.Dense(1), name="net")
    t, x = ow.input("t", ("points",), "float64"), ow.input("x", ("points",), "float64")
    # This form meets the initial and boundary conditions whatever the net gives.
    u = t * (1 - x**2) * net(ow.stack([t, x], 1))[:, 0] - ow.sin(np.pi * x)
    u_t, u_x = ow.gradients(u, [t, x])
    loss = ow.mean((u_t + u * u_x - viscosity * ow.gradients(u_x, x)) ** 2)

    inside = ow.host_rng().uniform(0, 1, points), ow.host_rng().uniform(-1, 1, points)
    step = ow.compile([t, x], loss, ow.train.Adam(0.003).updates(loss, net.variables), name="adam")
    ow.train.fit(step, *inside, epochs=-(-steps * 500 // points), batch_size=500)

    objective = ow.train.Objective([t, x], loss, net.variables)
    options = {"maxiter": steps, "maxcor": 50, "ftol": 0, "gtol": 0}
    found = scipy.optimize.minimize(objective, objective.get(), inside, "L-BFGS-B", jac=True, options=options)
    objective.set(found.x)

    times, places = np.meshgrid(np.linspace(0, 1, 101), np.linspace(-1, 1, 256))
    solution = ow.evaluate(u, {t: times.ravel(), x: places.ravel()}).reshape(times.shape)
    figure = Figure((8, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="t", ylabel="x")
    figure.colorbar(axes.pcolormesh(times, places, solution, cmap="RdBu_r"), label="u")
    figure.savefig(picture)
    truth = exact(times, places, viscosity)
    error = float(np.linalg.norm(solution - truth) / np.linalg.norm(truth))
    print(f"Loss {found.fun:.2g}; relative error {error:.2g}. Wrote {picture}")
    return error


if __name__ == "__main__":
    typer.run(main)
