"""The engines of `benchmarks.engines`, extended by the primitives that the suites need."""

from typing import cast

from benchmarks import engines
from benchmarks.suites.engines.primitives import Primitives


def load(name: str) -> Primitives:
    return cast(Primitives, engines.load(name, __name__))
