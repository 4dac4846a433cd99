"""A network learns a pendulum's equation of motion from pairs of states, through an adaptive ODE solver."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.integrate
import typer
from matplotlib.figure import Figure

import opweave as ow

State = dict[str, ow.Tensor]


def solve(
    rate: Callable[[ow.Tensor], ow.Tensor], start: ow.Tensor, duration: ow.Tensor, tolerance: float
) -> tuple[ow.Tensor, ow.Tensor]:
    """Where y' = rate(y) leads from `start`, and the steps tried, by Bogacki and Shampine's 3(2) pair."""

    def attempt(now: State) -> State:
        y, k1, h = now["y"], now["slope"], ow.minimum(now["h"], now["left"])
        k2 = rate(y + h / 2 * k1)
        k3 = rate(y + 3 * h / 4 * k2)
        ahead = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = rate(ahead)
        gap = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72  # to the solution of second order
        # The gradient is that of the solution on the chosen steps, and not of their choice.
        error = ow.stop_gradient(ow.max(abs(gap) / (tolerance * (1 + abs(y)))))
        accepted = error <= 1
        return {
            "y": ow.where(accepted, ahead, y),
            "slope": ow.where(accepted, k4, k1),
            "left": ow.where(accepted, now["left"] - h, now["left"]),
            "h": h * ow.clip(0.9 * error ** (-1 / 3), 0.2, 5),
            "attempts": now["attempts"] + 1,
        }

    first = {"y": start, "slope": rate(start), "left": duration, "h": 0.1, "attempts": 0}
    # A NaN makes the step NaN, and so ends the loop.
    last = ow.while_loop(lambda now: (now["left"] > 0) & (now["h"] > 0), attempt, first)
    return last["y"], last["attempts"]


def pendulum(starts: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """The angle and speed of a damped pendulum after each duration, by SciPy."""

    def rate(_: float, flat: np.ndarray) -> np.ndarray:
        angle, speed = flat.reshape(2, -1)
        return (durations * np.stack([speed, -np.sin(angle) - 0.2 * speed])).ravel()

    ends = scipy.integrate.solve_ivp(rate, (0, 1), starts.T.ravel(), rtol=1e-9, atol=1e-9).y[:, -1]
    return ends.reshape(2, -1).T


def main(steps: int = 2000, tolerance: float = 1e-4, picture: Path = Path("neural_ode.png")) -> float:
    ow.seed(0)
    net = ow.train.Sequential(
        *(ow.train.Dense(32, ow.tanh) for _ in range(2)), ow.train.Dense(2), name="rate"
    )
    start, end = ow.input("start", ("batch", 2)), ow.input("end", ("batch", 2))
    duration = ow.input("duration", ("batch",))
    # Under vmap each example has its own step sizes, and stops when it has arrived.
    reached, attempts = ow.vmap(lambda y, t: solve(net, y, t, tolerance))(start, duration)
    loss = ow.mean((reached - end) ** 2)

    optimizer = ow.train.Adam(ow.train.cosine_decay(0.02, steps))
    results = {"loss": loss, "attempts": attempts}
    step = ow.compile([start, duration, end], results, optimizer.updates(loss, net.variables), name="train")
    starts, durations = ow.host_rng().uniform(-2, 2, (640, 2)), ow.host_rng().uniform(0.2, 1.5, 640)
    ow.train.fit(step, starts, durations, pendulum(starts, durations), epochs=-(-steps // 20), batch_size=32)

    # One swing, ten times as long as any that the network has seen.
    times, released = np.linspace(0, 15, 200), np.tile([1.8, 0.0], (200, 1))
    learnt, tried = ow.compile([start, duration], (reached, attempts), name="solve")(released, times)
    truth = pendulum(released, times)
    figure = Figure((8, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="t", ylabel="angle")
    axes.plot(times, truth[:, 0], label="pendulum")
    axes.plot(times, learnt[:, 0], "--", label="neural ODE")
    axes.legend()
    figure.savefig(picture)
    error = float(np.linalg.norm(learnt - truth) / np.linalg.norm(truth))
    print(f"Relative error {error:.2g}, in up to {tried.max()} steps. Wrote {picture}")
    return error


if __name__ == "__main__":
    typer.run(main)
