"""Finds what installed packages publish through entry points, and loads it when first named."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opweave.errors import PluginError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

PLUGINS, EXTENSIONS, DEVICES = "opweave.plugins", "opweave.extensions", "opweave.devices"
COMMANDS, VIEWERS, FORMATS = "opweave.commands", "opweave.viewers", "opweave.formats"

# Every op that the core itself calls, by the plugin that owns it.
CORE_OPS = {
    "math": """abs add any astype bitwise_and bitwise_invert bitwise_left_shift bitwise_or
        bitwise_right_shift bitwise_xor divide equal floor_divide greater greater_equal less less_equal
        logical_and logical_or matmul max mean min multiply negative not_equal positive pow real
        remainder subtract sum where""",
    "array": """broadcast_to concatenate getitem identity matrix_transpose positions positions_like
        reshape stack transpose zeros_like""",
}
TOP_LEVEL = ("math", "array")  # these plugins' functions also stand directly under `ow`


@dataclass(frozen=True)
class Entry:
    """One published name."""

    point: EntryPoint
    rivals: tuple[EntryPoint, ...] = ()  # other distributions' entry points of the same name

    @property
    def name(self) -> str:
        return self.point.name

    @property
    def distribution(self) -> str:
        return _distribution(self.point)

    def load(self) -> Any:
        try:
            return self.point.load()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"{self.name!r} from {self.distribution} failed to load: {cause}") from error


def _distribution(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else "an unknown distribution"


@functools.cache
def _entry_points() -> Any:
    from importlib.metadata import entry_points  # noqa: PLC0415 (slow to import)

    return entry_points()


@functools.cache
def entries(group: str) -> dict[str, Entry]:
    """The names published in an entry-point group, sorted. Nobody takes a name away from opweave."""
    found: dict[str, list[EntryPoint]] = {}
    for point in _entry_points().select(group=group):
        found.setdefault(point.name, []).append(point)
    for points in found.values():
        if len(points) > 1:
            points.sort(key=lambda point: (not _distribution(point).startswith("opweave "), point.value))
    return {name: Entry(found[name][0], tuple(found[name][1:])) for name in sorted(found)}


@functools.cache
def load(group: str, name: str) -> Any:
    if name not in entries(group):
        installed = ", ".join(entries(group)) or "none; is opweave itself installed?"
        raise PluginError(f"nothing named {name!r} is installed in {group} (installed: {installed})")
    return entries(group)[name].load()


def load_extensions() -> None:
    """Import every package's rewrites and kernels, in name order."""
    for name in entries(EXTENSIONS):
        load(EXTENSIONS, name)


def plugin_of(module: str) -> str | None:
    """The plugin that a module belongs to."""
    owners = [e for e in entries(PLUGINS).values() if f"{module}.".startswith(f"{e.point.module}.")]
    return max(owners, key=lambda entry: len(entry.point.module)).name if owners else None


def public_name(name: str) -> Any:
    """What `ow.<name>` means when the core does not define it."""
    for plugin in TOP_LEVEL:
        if name != plugin and name in load(PLUGINS, plugin).__all__:
            return getattr(load(PLUGINS, plugin), name)
    for group in (VIEWERS, PLUGINS):
        if name in entries(group):
            return load(group, name)
    raise AttributeError(f"opweave has no function or installed plugin named {name!r}")


class _CoreOps:
    def __getattr__(self, name: str) -> Any:
        for plugin, names in CORE_OPS.items():
            if name in names.split():
                setattr(self, name, getattr(load(PLUGINS, plugin), name))
                return getattr(self, name)
        raise AttributeError(name)


core_ops = _CoreOps()
