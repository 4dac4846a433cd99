import os

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
