"""A Wasserstein GAN with a gradient penalty: a loss on a gradient, and two functions that share layers."""

import math
from pathlib import Path

import numpy as np
import typer
from pictures import save_grid

import opweave as ow

BATCH, NOISE, CRITIC_STEPS = 64, 32, 3


def networks(height: int, width: int) -> tuple[ow.train.Layer, ow.train.Layer]:
    small = (-(-height // 4), -(-width // 4), 64)
    generator = ow.train.Sequential(
        ow.train.Dense(math.prod(small), ow.nn.relu),
        lambda x: x.reshape(-1, *small),
        ow.train.Conv2DTranspose(32, 4, ow.nn.relu, strides=2),
        ow.train.Conv2DTranspose(1, 4, strides=2),
        lambda x: x[:, :height, :width],
        name="generator",
    )
    convolutions = (ow.train.Conv2D(filters, 4, ow.nn.leaky_relu, strides=2) for filters in (32, 64))
    return generator, ow.train.Sequential(*convolutions, ow.train.Flatten(), ow.train.Dense(1), name="critic")


def main(data: Path | None = None, steps: int = 2000, picture: Path = Path("wgan_gp.png")) -> np.ndarray:
    ow.seed(0)
    training, _ = ow.train.load_mnist(data) if data else ow.train.load_digits()
    generator, critic = networks(*training.images.shape[1:3])

    real = ow.input("real", (BATCH, *training.images.shape[1:]))
    fake = generator(ow.random.normal(size=(BATCH, NOISE)))
    mixed = real + ow.random.uniform(size=(BATCH, 1, 1, 1)) * (fake - real)
    slope = ow.sqrt(ow.sum(ow.gradients(critic(mixed), mixed) ** 2, (1, 2, 3)) + 1e-12)
    distance = ow.mean(critic(real)) - ow.mean(critic(fake))
    critic_loss = 10 * ow.mean((slope - 1) ** 2) - distance

    adam = ow.train.Adam(1e-3, beta1=0.5, beta2=0.9)
    criticise = ow.compile([real], distance, adam.updates(critic_loss, critic.variables), name="critic")
    generate = ow.compile(
        [], fake, adam.updates(-ow.mean(critic(fake)), generator.variables), name="generator"
    )

    def step(images: np.ndarray) -> dict[str, float]:
        distances = [criticise(part) for part in np.split(images, CRITIC_STEPS)]
        generate()
        return {"distance": distances[-1]}

    rows = BATCH * CRITIC_STEPS
    ow.train.fit(
        step,
        training.images,
        epochs=-(-steps // (len(training.images) // rows)),
        batch_size=rows,
        drop_remainder=True,
    )
    samples = ow.evaluate(generator(ow.random.normal(size=(1000, NOISE))))
    save_grid(picture, samples[:48])
    return samples


if __name__ == "__main__":
    typer.run(main)
