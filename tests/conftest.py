import faulthandler
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")
os.environ.setdefault("OPWEAVE_TEST_MODES", "verify")

# Every process that a test starts inherits this, so none reads or fills the user's own cache.
CACHE = os.environ.get("OPWEAVE_TEST_CACHE") or Path(__file__).parents[1] / ".opweave_cache"
os.environ["OPWEAVE_CACHE_DIR"] = os.path.abspath(CACHE)

SLOW_TIMEOUT = 3600
TERMINAL = pytest.StashKey[int]()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.stash[TERMINAL] = os.dup(2)  # while a test runs, its errors go to a file that dies with it


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(SLOW_TIMEOUT))


def pytest_timeout_set_timer(item, settings):
    """Native code may heed no signal and hold the GIL, so a little later a C thread ends the process."""
    faulthandler.dump_traceback_later(1.2 * settings.timeout + 1, exit=True, file=item.config.stash[TERMINAL])


def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
