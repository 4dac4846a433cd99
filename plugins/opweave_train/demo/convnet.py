"""Trains a small convolutional net on handwritten digits. An ordinary script: copy it and change it."""

import numpy as np

import opweave as ow

EPOCHS, BATCH, LEARNING_RATE = 60, 32, 3e-3


def train(digits: ow.train.Images) -> ow.Function:
    """A function from images to the digits that they show."""
    model = ow.train.Sequential(
        ow.train.Conv2D(32, 3, ow.nn.relu),
        ow.train.Conv2D(64, 3, ow.nn.relu),
        ow.train.MaxPool2D(2),
        ow.train.Flatten(),
        ow.train.Dense(64, ow.nn.relu),
        ow.train.Dense(10),
        name="convnet",
    )
    images = ow.input("images", ("batch", 8, 8, 1))
    labels = ow.input("labels", ("batch",), "int64")
    logits = model(images, training=True)
    with ow.scope("loss"):
        loss = ow.mean(ow.nn.softmax_cross_entropy(logits, labels))
    rate = ow.train.linear_decay(LEARNING_RATE, EPOCHS * (len(digits.labels) // BATCH))
    updates = ow.train.Adam(rate).updates(loss, model.variables)
    step = ow.compile([images, labels], loss, updates=updates, name="train")
    ow.train.fit(
        lambda x, y: step(jittered(x), y), *digits, epochs=EPOCHS, batch_size=BATCH, drop_remainder=True
    )
    return ow.compile([images], ow.argmax(model(images), axis=-1), name="classify")


def jittered(images: np.ndarray) -> np.ndarray:
    """Each image moved by up to a pixel, so that the net cannot learn them by heart."""
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    crops = np.lib.stride_tricks.sliding_window_view(padded, (8, 8), axis=(1, 2))
    rows, columns = ow.host_rng().choice(3, (2, len(images)), p=[0.15, 0.7, 0.15])
    return crops[np.arange(len(images)), rows, columns].reshape(images.shape)


if __name__ == "__main__":
    ow.seed(0)
    training, held_out = ow.train.load_digits()
    print(f"Training on {len(training.labels):,} handwritten digits (UCI; Alpaydin and Kaynak, CC BY 4.0)")
    correct = train(training)(held_out.images) == held_out.labels
    print(f"Held-out accuracy: {correct.mean():.1%} ({correct.sum()} of {len(correct)})", flush=True)
