"""`python -m benchmarks.epochs.worker ENGINE ROWS BATCH`: prints the seconds and mean loss of each epoch."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.models import CLASSES, Draw

EPOCHS = 3
Epoch = Callable[[bool], float]  # from whether to shuffle to the mean loss


def on_opweave(images: np.ndarray, labels: np.ndarray, weights: list[np.ndarray], batch: int) -> Epoch:
    import opweave as ow  # noqa: PLC0415 (each engine has an interpreter of its own)

    layers = ow.train
    model = layers.Sequential(
        *(
            layers.Conv2D(32, 3, ow.nn.relu),
            layers.MaxPool2D(2),
            layers.Conv2D(64, 3, ow.nn.relu),
            layers.MaxPool2D(2),
        ),
        *(layers.Flatten(), layers.Dense(128, ow.nn.relu), layers.Dense(CLASSES)),
    )
    x, y = ow.input("x", ("batch", 28, 28, 1)), ow.input("y", ("batch",), "int64")
    loss = ow.mean(ow.nn.softmax_cross_entropy(model(x, training=True), y))
    for variable, array in zip(model.variables[::2], weights, strict=True):
        variable.assign(array)
    step = ow.compile([x, y], loss, layers.Adam(1e-3).updates(loss, model.variables))
    return lambda shuffle: layers.fit(step, images, labels, batch_size=batch, shuffle=shuffle)[0]


def on_torch(
    images: np.ndarray, labels: np.ndarray, weights: list[np.ndarray], batch: int, *, compiled: bool
) -> Epoch:
    """Channels-last, fused Adam, and batches taken by indexing, which is faster than a DataLoader."""
    import torch  # noqa: PLC0415
    from torch import nn  # noqa: PLC0415

    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(7 * 7 * 64, 128), nn.ReLU(inplace=True), nn.Linear(128, CLASSES)),
    )
    first, second, hidden, last = weights
    hidden = hidden.reshape(49, 64, -1).swapaxes(0, 1).reshape(hidden.shape)  # it flattens channels first
    theirs = first.transpose(3, 2, 0, 1), second.transpose(3, 2, 0, 1), hidden.T, last.T
    for layer, array in zip([layer for layer in model if hasattr(layer, "weight")], theirs, strict=True):
        layer.weight.data.copy_(torch.tensor(array))
        layer.bias.data.zero_()
    model.to(memory_format=torch.channels_last)
    x, y = torch.tensor(images), torch.tensor(labels)
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def loss_of(x: Any, y: Any) -> Any:
        return nn.functional.cross_entropy(model(x.permute(0, 3, 1, 2)), y)

    run = torch.compile(loss_of) if compiled else loss_of

    def epoch(shuffle: bool) -> float:
        total = 0.0
        for rows in (torch.randperm if shuffle else torch.arange)(len(x)).split(batch):
            adam.zero_grad()
            loss = run(x[rows], y[rows])
            loss.backward()
            adam.step()
            total += loss.item() * len(rows)
        return total / len(x)

    return epoch


def main(engine: str, rows: int, batch: int) -> None:
    draw = Draw()
    labels = draw.one_hot(rows, CLASSES).argmax(1)
    images = draw.normal(rows, 28, 28, 1) + draw.normal(CLASSES, 28, 28, 1, scale=0.3)[labels]
    weights = [
        draw.weights(*shape) for shape in ((3, 3, 1, 32), (3, 3, 32, 64), (7 * 7 * 64, 128), (128, CLASSES))
    ]
    data = images, labels, weights, batch
    epoch = on_opweave(*data) if engine == "opweave" else on_torch(*data, compiled=engine == "compile")
    found = []
    for number in range(EPOCHS):
        start = time.perf_counter()
        loss = epoch(number > 0)  # so that the first epoch's losses can be compared
        found.append((time.perf_counter() - start, loss))
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
