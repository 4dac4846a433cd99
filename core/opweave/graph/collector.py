"""Keeps Python's garbage collector from walking a large graph over and over while it grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (10_000, 1 << 30, 1 << 30)


@contextmanager
def young_collections_only() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        if before != _THRESHOLDS:  # else an outer block, or another thread's, will put them back
            gc.set_threshold(*before)
