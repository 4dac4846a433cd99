"""Work that takes long, and the time from Ctrl-C until it has stopped."""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

import opweave as ow

Work = Callable[[], object]
# From another process, since a thread of this one might have to wait for the GIL.
_PRESS = """import os, sys, time
time.sleep(float(sys.argv[1])); print(time.time(), flush=True); os.kill(*map(int, sys.argv[2:]))"""


def _planned(inputs: list[ow.Tensor], output: ow.Tensor) -> Work:
    function = ow.compile(inputs, output)
    return functools.partial(function, *(np.zeros(x.shape, x.dtype) for x in inputs))


def _compile(size: int) -> Work:
    x = y = ow.input("x", (2,))
    for _ in range(size * 100):
        y = ow.sin(y) * 0.5 + x
    slope = ow.gradients(y, x)
    return lambda: ow.evaluate(slope, {x: np.zeros(2)})


def _product(size: int) -> Work:
    x = ow.input("x", (64 * size, 64 * size))
    return _planned([x], x @ x)


def _filter_gradient(size: int) -> Work:
    x, w = ow.input("x", (16, size, size, 256)), ow.input("w", (5, 5, 256, 256))
    return _planned([x, w], ow.gradients(ow.nn.conv2d(x, w), w, x))


def _two_long_sums(size: int) -> Work:
    x = ow.input("x", (2, 1000 * size))
    return _planned([x], ow.sin(x[:, :, None] * x[:, None]).sum((1, 2)))


WORK: dict[str, Callable[[int], Work]] = {
    "a compile": _compile,
    "a product": _product,
    "a filter's gradient": _filter_gradient,
    "two long sums": _two_long_sums,
}


def seconds_to_stop(work: Work, delay: float) -> float:
    command = [sys.executable, "-c", _PRESS, *map(str, (delay, os.getpid(), signal.SIGINT.value))]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    with suppress(KeyboardInterrupt):
        presser = subprocess.Popen(command, stdout=subprocess.PIPE)
        while True:
            work()
    stopped = time.time()
    return stopped - float(presser.communicate()[0])
