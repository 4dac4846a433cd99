"""Logistic regression from plain ops: no layers, no optimizer, no loop but your own."""

import numpy as np
import typer

import opweave as ow

TRUE_WEIGHTS, TRUE_BIAS = np.array([2.0, -1.0, 0.5, 0.0]), -0.5


def main(steps: int = 500) -> np.ndarray:
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 4))
    outcomes = rng.random(20_000) < 1 / (1 + np.exp(-(features @ TRUE_WEIGHTS + TRUE_BIAS)))

    x, y = ow.input("x", ("rows", 4)), ow.input("y", ("rows",))
    w, b = ow.Variable(np.zeros(4, "float32"), "w"), ow.Variable(0.0, "b")
    loss = ow.mean(ow.nn.sigmoid_cross_entropy(x @ w + b, y))
    dw, db = ow.gradients(loss, [w, b])
    step = ow.compile([x, y], loss, updates={w: w - dw, b: b - db}, name="step")
    for _ in range(steps):
        step(features, outcomes)

    print(f"weights {w.numpy().round(2)} for {TRUE_WEIGHTS}, bias {b.numpy():.2f} for {TRUE_BIAS}")
    return np.append(w.numpy(), b.numpy())


if __name__ == "__main__":
    typer.run(main)
