"""The engines by name. Each is imported only in its own worker process."""

from importlib import import_module

from benchmarks.engines.engine import Engine

OURS = "opweave"
OLD_JAX = "old-jax"  # the engine "jax" in an interpreter that has JAX 0.4.31
IMPORTED = "imported"  # opweave on a program that is written in JAX; only the suites have it
ENGINES = {
    OURS: ("on_opweave", "Opweave"),
    "tf": ("on_tensorflow", "TensorFlow"),
    "jax": ("on_jax", "Jax"),
    "eager": ("on_torch", "Eager"),
    "compile": ("on_torch", "Compiled"),
}
BFLOAT16 = "bfloat16"
IN_BFLOAT16 = {
    BFLOAT16: ("on_opweave", "Bfloat16"),
    "autocast": ("on_torch", "Autocast"),
    "compiled-autocast": ("on_torch", "CompiledAutocast"),
}


def load(name: str, package: str = __name__) -> Engine:
    """`package` may be another one that extends these classes, under the same names."""
    module, engine = {
        **ENGINES,
        **IN_BFLOAT16,
        OLD_JAX: ENGINES["jax"],
        IMPORTED: ("on_imported", "Imported"),
    }[name]
    return getattr(import_module(f"{package}.{module}"), engine)()
