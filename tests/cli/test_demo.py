import re
import socket

import numpy as np

from opweave_train import load_digits
from opweave_train.demo.convnet import jittered


def test_the_demo_learns_the_digits(opweave):
    result = opweave("demo", "--no-inspector")
    assert result.returncode == 0, result.stderr
    correct, count = map(int, re.search(r"Held-out accuracy: .*% \((\d+) of (\d+)\)", result.stdout).groups())
    assert count == 360
    assert correct / count >= 0.97
    assert "http://" not in result.stdout


def test_a_port_that_is_taken_is_reported(opweave):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = opweave("demo", "--no-browser", "--port", taken.getsockname()[1])
    assert result.returncode == 2
    assert "--port" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_digits_are_whole_and_no_image_is_on_both_sides():
    training, held_out = load_digits()
    # Both figures are those of scikit-learn's copy.
    counts = np.bincount(training.labels) + np.bincount(held_out.labels)
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
    assert 16 * (training.images.sum() + held_out.images.sum()) == 561718
    assert not {image.tobytes() for image in training.images} & {image.tobytes() for image in held_out.images}


def test_jitter_moves_each_image_by_at_most_a_pixel():
    images = np.zeros((2000, 8, 8, 1), np.float32)
    images[:, 3, 5] = 1
    which, rows, columns, _ = np.nonzero(jittered(images))
    assert which.tolist() == list(range(2000))
    assert set(zip(rows, columns, strict=True)) == {(r, c) for r in (2, 3, 4) for c in (4, 5, 6)}
