"""Finds what installed packages publish through entry points, and loads it when first named."""

from __future__ import annotations

import functools
import operator
import pkgutil
import sys
import warnings
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

from opweave.errors import DeviceError, PluginError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

PLUGINS, EXTENSIONS, DEVICES = "opweave.plugins", "opweave.extensions", "opweave.devices"
COMMANDS, VIEWERS, FORMATS = "opweave.commands", "opweave.viewers", "opweave.formats"
BRIDGES = "opweave.bridges"
UNDER_OW = (VIEWERS, BRIDGES, PLUGINS)  # the groups whose names follow `ow.`
HOST_DEVICE = "cpu"  # it runs whatever no other device can, and its arrays are NumPy's
API = 1  # what a plugin may declare as `OPWEAVE_API`
_OURS = "opweave "  # starts the description of our own distribution

# Every op that the core itself calls, by the plugin that owns it.
CORE_OPS = {
    "math": """abs add all any argmax argmin argsort astype bitwise_and bitwise_invert bitwise_left_shift
        bitwise_or bitwise_right_shift bitwise_xor clip conj cumprod cumsum divide dot einsum equal exp
        floor_divide greater greater_equal imag less less_equal logical_and logical_not logical_or matmul
        max mean min multiply conversions.narrowed negative not_equal positive pow prod real remainder round
        std subtract sum var where""",
    "array": """updating.At broadcast_to dispatch.call_function dispatch.call_ufunc concatenate copy diagonal
        getitem passing.identity matrix_transpose inspection.NamespaceInfo nonzero positions positions_like
        ravel repeat reshape squeeze stack swapaxes take tile devices.to_device trace transpose zeros_like""",
    "routines": "searchsorted",
}
TOP_LEVEL = ("math", "array", "routines")  # these plugins' functions also stand directly under `ow`


@dataclass(frozen=True)
class Entry:
    """One published name."""

    point: EntryPoint
    rivals: tuple[EntryPoint, ...] = ()  # other distributions' entry points of the same name

    @property
    def name(self) -> str:
        return self.point.name

    @functools.cached_property
    def distribution(self) -> str:
        return _distribution(self.point)

    def load(self) -> Any:
        self._require_own_name()
        try:
            found = self.point.load()
            if self.point.group in (PLUGINS, EXTENSIONS):
                _require_api(found)
            elif self.point.group == DEVICES:
                _require_device_object(found, self.name)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            raise PluginError(f"{self.name!r} from {self.distribution} failed to load: {cause}") from error
        return found

    def _require_own_name(self) -> None:
        """Of two third parties that publish one name, neither gets it: which one won would be chance."""
        if self.distribution.startswith(_OURS):
            return
        holders = [*map(_distribution, self.rivals)]
        if self.point.group == PLUGINS and _is_built_in(self.name):
            holders.insert(0, "opweave")
        if holders:
            raise PluginError(f"{self.name!r} from {self.distribution} has a name that {holders[0]} has too")


def _require_api(module: Any) -> None:
    if not isinstance(module, ModuleType):
        raise PluginError(f"its entry point must name a module, not {module!r}")
    if (wanted := vars(module).get("OPWEAVE_API", API)) != API:
        raise PluginError(
            f"it is written for version {wanted!r} of the plugin API, and this opweave has {API}"
        )


def _require_device_object(device: Any, name: str) -> None:
    if isinstance(device, type) or not hasattr(device, "build"):
        raise PluginError(f"its entry point must name an instance of backend.Device, not {device!r}")
    if (own := getattr(device, "name", None)) != name:
        raise PluginError(f"the device must have the name of its entry point, not {own!r}")


def _is_built_in(name: str) -> bool:
    # Not `vars`, which also has the plugins that were loaded.
    core = sys.modules[__package__]
    modules = (module.name for module in pkgutil.iter_modules(core.__path__))
    taken = (*core.__all__, *entries(VIEWERS), *entries(BRIDGES), *modules)
    return name in taken or any(name in load(PLUGINS, plugin).__all__ for plugin in TOP_LEVEL)


def holder_of(name: str) -> str | None:
    """Whom `ow.<name>` belongs to, if anyone."""
    if name in entries(PLUGINS):
        return entries(PLUGINS)[name].distribution
    return "opweave" if _is_built_in(name) else None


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
            points.sort(key=lambda point: (not _distribution(point).startswith(_OURS), point.value))
    return {name: Entry(found[name][0], tuple(found[name][1:])) for name in sorted(found)}


@functools.cache
def load(group: str, name: str) -> Any:
    if name not in entries(group):
        installed = ", ".join(entries(group)) or "none; is opweave itself installed?"
        raise PluginError(f"nothing named {name!r} is installed in {group} (installed: {installed})")
    return entries(group)[name].load()


def require_device(name: str) -> None:
    if name not in entries(DEVICES):
        raise ValueError(f"no device is named {name!r} (installed: {', '.join(entries(DEVICES))})")
    if name == HOST_DEVICE:
        return
    device = load(DEVICES, name)
    try:
        device.require()
    except DeviceError:
        raise
    except Exception as error:
        raise DeviceError(f"the device {name!r} cannot be used: {type(error).__name__}: {error}") from error


@functools.cache
def load_extensions() -> None:
    """Import every package's rewrites and kernels, in name order. A third party's may fail with a warning."""
    for name, entry in entries(EXTENSIONS).items():
        try:
            load(EXTENSIONS, name)
        except PluginError as error:
            if entry.distribution.startswith(_OURS):
                raise
            warnings.warn(f"opweave goes on without an extension: {error}", stacklevel=1)


@functools.cache
def plugin_of(module: str) -> str | None:
    """The plugin that a module belongs to."""
    owners = [e for e in entries(PLUGINS).values() if f"{module}.".startswith(f"{e.point.module}.")]
    return max(owners, key=lambda entry: len(entry.point.module)).name if owners else None


@functools.cache
def distribution_of(module: str) -> str | None:
    """The distribution whose plugin or extension lies in the same top-level package."""
    package = module.partition(".")[0]
    published = (entry for group in (PLUGINS, EXTENSIONS) for entry in entries(group).values())
    return next((e.distribution for e in published if e.point.module.partition(".")[0] == package), None)


def public_name(name: str) -> Any:
    """What `ow.<name>` means when the core does not define it."""
    if name in entries(PLUGINS) and entries(PLUGINS)[name].distribution.startswith(_OURS):
        return load(PLUGINS, name)  # without loading the others to look through their names
    for plugin in TOP_LEVEL:
        if name != plugin and name in load(PLUGINS, plugin).__all__:
            return getattr(load(PLUGINS, plugin), name)
    for group in UNDER_OW:
        if name in entries(group):
            return load(group, name)
    raise AttributeError(f"opweave has no function or installed plugin named {name!r}")


class _CoreOps:
    def __getattr__(self, name: str) -> Any:
        for plugin, names in CORE_OPS.items():
            for path in names.split():
                if path.rpartition(".")[2] == name:
                    setattr(self, name, operator.attrgetter(path)(load(PLUGINS, plugin)))
                    return getattr(self, name)
        raise AttributeError(name)


core_ops = _CoreOps()
