"""Steps for the libraries of ops. Each module holds one family's steps beside their NumPy forms."""

import importlib
import pkgutil


def load() -> None:
    """Add every family's steps to `steps.STEPS`, in name order."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
