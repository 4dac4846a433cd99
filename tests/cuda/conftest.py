import sys

import pytest


@pytest.fixture(autouse=True)
def eager_threads():
    """The simulator spins while its threads run."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(5e-5)
    yield
    sys.setswitchinterval(before)
