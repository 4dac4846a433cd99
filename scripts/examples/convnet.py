"""A convolutional net with batch norm. `--data` is a folder in MNIST's format; without it, the digits."""

from pathlib import Path

import numpy as np
import typer
from pictures import save_grid

import opweave as ow


def block(filters: int) -> ow.train.Layer:
    convolution = ow.train.Conv2D(filters, 3, use_bias=False)
    return ow.train.Sequential(convolution, ow.train.BatchNorm(), ow.nn.relu, ow.train.MaxPool2D(2))


def main(
    data: Path | None = None,
    epochs: int = 4,
    precision: str | None = None,
    picture: Path = Path("convnet.png"),
) -> float:
    ow.seed(0)
    training, test = ow.train.load_mnist(data) if data else ow.train.load_digits()
    head = (
        ow.train.Flatten(),
        ow.train.Dense(128, ow.nn.relu),
        ow.train.Dropout(0.2),
        ow.train.Dense(int(training.labels.max()) + 1),
    )
    model = ow.train.Sequential(block(32), block(64), *head, name="convnet")

    images = ow.input("images", ("batch", *training.images.shape[1:]))
    labels = ow.input("labels", ("batch",), "int64")
    logits = model(images, training=True)
    loss = ow.mean(ow.nn.softmax_cross_entropy(logits, labels))
    results = {"loss": loss, "accuracy": ow.mean(ow.argmax(logits, -1) == labels)}
    optimizer = ow.train.AdamW(ow.train.cosine_decay(2e-3, epochs * len(training.labels) // 64))
    updates = optimizer.updates(loss, model.variables)
    step = ow.compile([images, labels], results, updates, name="train", precision=precision)
    ow.train.fit(step, *training, epochs=epochs, batch_size=64)

    classify = ow.compile([images], ow.argmax(model(images), -1), name="classify", precision=precision)
    guesses = ow.train.predict(classify, test.images)
    captions = [
        f"{guess}" if guess == label else f"{guess}, not {label}"
        for guess, label in zip(guesses, test.labels, strict=True)
    ]
    save_grid(picture, test.images[:48], captions)
    accuracy = np.mean(guesses == test.labels)
    print(f"Test accuracy: {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    typer.run(main)
