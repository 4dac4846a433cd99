"""`python try_files.py FILE...` loads and calls each, and fails on an unclear error or an invalid model."""

import ctypes
import math
import mmap
import os
import re
import resource
import signal
import sys
from pathlib import Path

import numpy as np

import opweave as ow

NAMES_ITS_CAUSE = re.compile(
    r"^\w.*: .*, at .*:-?\d+|^input '|^this function needs|largest tensors are", re.S
)


def feed(x):
    """It ends where a page begins that cannot be read."""
    shape = [n if type(n) is int else 4 for n in x.shape or ()]
    size = math.prod(shape) * x.dtype.itemsize
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    array = np.ndarray(shape, x.dtype, pages := mmap.mmap(-1, end + mmap.PAGESIZE), end - size)
    array.flat = np.arange(array.size) * 7 % 3 + 1
    start = np.frombuffer(pages, np.uint8).ctypes.data
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + end), mmap.PAGESIZE, 0) == 0
    return array


def outcome(path):
    try:
        model = ow.load(path)
    except (ow.FileError, ow.PluginError) as error:
        if path not in str(error):
            raise
        return "refused"
    if any(math.prod(n or 1 for n in x.shape or () if type(n) is int) > 10**5 for x in model.inputs):
        return "large"
    feeds = [None if "default" in x.attrs else feed(x) for x in model.inputs]
    try:
        results = ow.tree_flatten(model(*feeds))[0]
    except Exception as error:
        if not NAMES_ITS_CAUSE.search(str(error)):
            raise
        return "explained"
    # Unfused, each tensor has other neighbours in memory, so a read beyond one would show.
    unfused = ow.tree_flatten(ow.load(path, fuse=False)(*feeds))[0]
    for y, found, again in zip(model.outputs, results, unfused, strict=True):
        assert found.dtype == y.dtype
        np.testing.assert_allclose(found, again, rtol=1e-3, atol=1e-4, strict=True)
    return "ran"


def guard(event, args):
    if event == "open" and "canary" in str(args[0]):
        os.write(2, f"{args[0]} was read or imported".encode())
        os._exit(1)


if __name__ == "__main__":
    sys.addaudithook(guard)
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2)
    for path in sys.argv[1:]:
        print(Path(path).name, flush=True)
        signal.alarm(60)
        print(outcome(path))
