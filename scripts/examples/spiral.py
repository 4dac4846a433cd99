"""A small network tells three spirals apart, and is saved for `opweave run`."""

from pathlib import Path

import numpy as np
import typer

import opweave as ow


def spirals(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = ow.host_rng()
    arm, radius = rng.integers(3, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * (arm / 3 + radius) + rng.normal(0, 0.15, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1), arm


def main(epochs: int = 100, output: Path = Path("spiral.safetensors")) -> float:
    ow.seed(0)
    model = ow.train.Sequential(
        ow.train.Dense(64, ow.nn.relu), ow.train.Dense(64, ow.nn.relu), ow.train.Dense(3)
    )
    points, arms = ow.input("points", ("batch", 2)), ow.input("arms", ("batch",), "int64")
    loss = ow.mean(ow.nn.softmax_cross_entropy(model(points), arms))
    step = ow.compile([points, arms], loss, ow.train.Adam(0.003).updates(loss, model.variables), name="train")
    ow.train.fit(step, *spirals(1000), epochs=epochs)

    classify = ow.compile([points], ow.argmax(model(points), -1).named("arm"), name="classify")
    ow.save(classify, output)
    new_points, new_arms = spirals(1000)
    accuracy = np.mean(classify(new_points) == new_arms)
    print(f"Accuracy on new points: {accuracy:.1%}. Wrote {output}")
    return accuracy


if __name__ == "__main__":
    typer.run(main)
