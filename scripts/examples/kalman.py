"""A Kalman filter is fitted by its likelihood to a damped oscillator that noise drives and noise hides."""

import numpy as np
import scipy.optimize
import typer

import opweave as ow

TRUTH = {"decay": 0.95, "angle": 0.3, "drive": 0.2, "noise": 0.5}
SENSORS = np.array([[1.0, 0.0], [0.5, 1.0]])
State = tuple[ow.Tensor, ow.Tensor]


def surprise(parameters: ow.Tensor, readings: ow.Tensor) -> ow.Tensor:
    """The mean negative log likelihood of a reading, given those before it, but for a constant."""
    decay, angle, drive, noise = ow.unstack(parameters)
    move = decay * (ow.cos(angle) * np.eye(2) + ow.sin(angle) * np.array([[0.0, -1.0], [1.0, 0.0]]))

    def step(state: State, reading: ow.Tensor) -> tuple[State, ow.Tensor]:
        mean, spread = move @ state[0], move @ state[1] @ move.T + drive**2 * np.eye(2)
        # With S = L Lᵀ the covariance of the residual, everything follows from two triangular solves.
        lower = ow.linalg.cholesky(SENSORS @ spread @ SENSORS.T + noise**2 * np.eye(2))
        residual = ow.linalg.solve_triangular(lower, reading - SENSORS @ mean, lower=True)
        gain = ow.linalg.solve_triangular(lower, SENSORS @ spread, lower=True).T
        cost = residual @ residual / 2 + ow.sum(ow.log(ow.diag(lower)))
        return (mean + gain @ residual, spread - gain @ gain.T), cost

    return ow.mean(ow.scan(step, (np.zeros(2), np.eye(2)), readings)[1])


def simulate(steps: int) -> np.ndarray:
    rng, state, states = np.random.default_rng(0), 0j, []
    for push in rng.normal(size=(steps, 2)) @ [1, 1j]:
        state = TRUTH["decay"] * np.exp(1j * TRUTH["angle"]) * state + TRUTH["drive"] * push
        states.append([state.real, state.imag])
    return states @ SENSORS.T + TRUTH["noise"] * rng.normal(size=(steps, 2))


def main(steps: int = 5000) -> dict[str, tuple[float, float]]:
    readings, bounds = simulate(steps), [(0, 1), (0, np.pi), (0.01, 10), (0.01, 10)]
    objective = ow.jit(ow.value_and_grad(surprise))
    best = scipy.optimize.minimize(objective, [0.5, 1, 1, 1], (readings,), jac=True, bounds=bounds).x

    # The likelihood's curvature gives the standard errors.
    errors = np.sqrt(np.diag(np.linalg.inv(steps * ow.hessian(surprise)(best, readings))))
    found = dict(zip(TRUTH, zip(best.tolist(), errors.tolist(), strict=True), strict=True))
    for name, (value, error) in found.items():
        print(f"{name} {value:.3f} ± {error:.3f} (truly {TRUTH[name]})")
    return found


if __name__ == "__main__":
    typer.run(main)
