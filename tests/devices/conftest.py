import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from opweave import registry
from opweave.execution.device import installed_devices, is_usable

EXAMPLE = Path(__file__).parents[2] / "plugins" / "example_device"


@pytest.fixture
def publish(monkeypatch):
    """A function that adds an entry point for a device, as `pip install` does."""

    def forget():
        installed_devices.cache_clear()
        is_usable.cache_clear()

    def publish(name, value):
        entry = registry.Entry(EntryPoint(name, value, registry.DEVICES))
        monkeypatch.setitem(registry.entries(registry.DEVICES), name, entry)
        forget()

    yield publish
    forget()


@pytest.fixture(autouse=True)
def example(monkeypatch, publish):
    """The example device, under the entry point that its pyproject.toml declares."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text("utf-8"))["project"]
    ((name, value),) = project["entry-points"][registry.DEVICES].items()
    monkeypatch.syspath_prepend(EXAMPLE)
    publish(name, value)
    return registry.load(registry.DEVICES, name)
