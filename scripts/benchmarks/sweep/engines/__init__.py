"""The engines of the models, extended with the primitives of the sweep."""

from benchmarks import engines
from benchmarks.sweep.engines.primitives import Primitives

ENGINES = (engines.OURS, "tf", "jax", "eager")


def load(name: str) -> Primitives:
    engine = engines.load(name, __name__)
    assert isinstance(engine, Primitives)
    return engine
