"""A variational autoencoder. The picture shows test images, their reconstructions, and new samples."""

from pathlib import Path

import numpy as np
import typer
from pictures import save_grid

import opweave as ow

LATENT = 10


def main(data: Path | None = None, steps: int = 10_000, picture: Path = Path("vae.png")) -> float:
    ow.seed(0)
    training, test = ow.train.load_mnist(data) if data else ow.train.load_digits()
    shape, pixels = training.images.shape[1:], training.images[0].size
    encoder = ow.train.Sequential(
        ow.train.Flatten(), ow.train.Dense(256, ow.nn.relu), ow.train.Dense(2 * LATENT), name="encoder"
    )
    decoder = ow.train.Sequential(
        ow.train.Dense(256, ow.nn.relu),
        ow.train.Dense(pixels),
        lambda x: x.reshape(-1, *shape),
        name="decoder",
    )

    images = ow.input("images", ("batch", *shape))
    mean, log_variance = ow.split(encoder(images), 2, axis=1)
    code = ow.random.normal(mean, ow.exp(log_variance / 2))  # differentiable in both
    error = ow.sum(ow.nn.sigmoid_cross_entropy(decoder(code), images), (1, 2, 3)).mean()
    divergence = ow.sum(mean**2 + ow.exp(log_variance) - 1 - log_variance, 1).mean() / 2
    updates = ow.train.Adam(0.002).updates(error + divergence, encoder.variables + decoder.variables)
    step = ow.compile([images], {"error": error, "divergence": divergence}, updates, name="train")
    ow.train.fit(step, training.images, epochs=-(-steps * 64 // len(training.images)), batch_size=64)

    rebuilt = ow.evaluate(ow.nn.sigmoid(decoder(mean)), {images: test.images})
    samples = ow.evaluate(ow.nn.sigmoid(decoder(ow.random.normal(size=(24, LATENT)))))
    save_grid(picture, np.concatenate([test.images[:12], rebuilt[:12], samples]))
    explained = 1 - np.mean((rebuilt - test.images) ** 2) / test.images.var(0).mean()
    print(f"The codes explain {explained:.0%} of the test images' variance")
    return explained


if __name__ == "__main__":
    typer.run(main)
