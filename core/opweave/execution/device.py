"""What a device plugin provides. It publishes an instance of `Device` in the group `opweave.devices`."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from opweave import registry
from opweave.errors import DeviceError, PluginError
from opweave.execution.kernels import Kernel, Sample
from opweave.execution.memory import Arena
from opweave.graph.arrays import aligned_empty
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir.program import Program
from opweave.registry import HOST_DEVICE

if TYPE_CHECKING:
    from opweave.scalar.functions import ScalarFunctions

Arrays: TypeAlias = tuple[Any, ...]


class Executable(Protocol):
    """A whole call, ready to run. The host device builds these, so that a repeated call skips all Python."""

    @property
    def kernels(self) -> Sequence[Kernel]: ...

    @property
    def arena_bytes(self) -> int: ...

    @property
    def dynamic(self) -> Sequence[Any]:
        """The numbers in it that depend on dynamic sizes."""

    def resize(self, numbers: Sequence[Any]) -> None:
        """Give those numbers the values that they have in the next calls."""

    def run(self, feeds: Arrays) -> Arrays | None:
        """Return the results, or None if the feeds are not of the shapes and dtypes that it was built for."""

    def run_timed(self, feeds: Arrays) -> tuple[Arrays | None, Sample]: ...


class Stage(ABC):
    """One device's part of a call. It runs in two steps, so that a call which fails changes no variable."""

    kernels: Sequence[Kernel] = ()  # in the order that they run
    arena_bytes: int = 0  # at the start of the context's arena, which it may use while it runs

    @abstractmethod
    def start(self, feeds: Sequence[Any], results: Sequence[Any], mark: Callable[[], None]) -> None:
        """Fill `results` and raise any fault, but change no variable's value.

        The arrays are flat and on the device. Call `mark` after starting each kernel.
        """

    @abstractmethod
    def commit(self, mark: Callable[[], None]) -> None:
        """Give the variables their new values. This must not fail."""


@dataclass
class Context:
    """What all plans of one function share on one device."""

    fuse: bool
    functions: ScalarFunctions
    arena: Arena
    state: dict[str, Any] = field(default_factory=dict)  # the device's own


class DeviceArray(ABC):
    """An array in a device's memory that a caller feeds or gets."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    @abstractmethod
    def device(self) -> Device: ...

    @abstractmethod
    def flat(self) -> Any:
        """Return the same memory as the device's own flat array."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> np.ndarray:
        """Fetch a copy to the host."""
        array = np.empty(self.shape, self.dtype)
        self.device.download(self.flat(), array)
        return array

    def copy(self) -> np.ndarray:
        """Fetch a copy to the host, like `numpy`."""
        return self.numpy()

    def item(self) -> Any:
        return self.numpy().item()

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"an array on {self.device.title} must be copied to become NumPy's")
        return np.asarray(self.numpy(), dtype)


class Device(ABC):
    """A place where programs run. The defaults suit a device whose memory is NumPy's."""

    name: str  # that of its entry point

    @property
    def title(self) -> str:
        """What messages call it, as in "the array is on ..."."""
        return f"the device {self.name!r}"

    def require(self) -> None:  # noqa: B027 (a device need not override it)
        """Raise `ow.DeviceError` if the device cannot be used on this machine."""

    # What it runs

    def can_run(self, node: Tensor) -> bool:
        """Say whether it can compute this node, or hold this variable or constant. If not, another does.

        A device that accepts a loop or a branch is also asked about each node inside, and must accept all.
        """
        op: Any = node.op
        return op.kind not in ("host", "loop", "branch") and (op.kind != "general" or self.name in op.kernels)

    @abstractmethod
    def build(self, program: Program, context: Context) -> Stage | Executable:
        """Compile its part of a function, for one set of shapes."""

    # Its allocator

    def allocate(self, size: int, dtype: np.dtype) -> Any:
        """Return a flat array of `size` elements, which may be 0, with no particular values."""
        return aligned_empty((size,), dtype)

    def view(self, memory: Any, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """Return a contiguous array that begins `offset` bytes into an allocated one."""
        return np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)

    # Its transfers

    def upload(self, target: Any, array: np.ndarray) -> None:
        """Copy a contiguous NumPy array of any shape into a flat array of its size and dtype."""
        target[:] = array.reshape(-1)

    def download(self, source: Any, array: np.ndarray) -> None:
        """Copy a flat array into a contiguous NumPy array of any shape, and return when that is done."""
        array.reshape(-1)[:] = source

    def copy(self, target: Any, source: Any) -> None:
        """Copy one of its flat arrays into another."""
        target[:] = source

    def synchronize(self, *, everything: bool = False) -> None:  # noqa: B027
        """Wait for the work that it has started. With `everything`, also wait for other libraries' work."""

    # Arrays that stay on it between calls

    def owns(self, _value: Any) -> bool:
        """Say whether a caller's array lies in its memory. If it can, it must define `borrow` and `lend`."""
        return False

    def borrow(self, value: Any) -> DeviceArray:
        """Return an array that it `owns`, without a copy."""
        raise PluginError(f"{self.title} owns an array, so it must define borrow")

    def lend(self, flat: Any, spec: Spec) -> DeviceArray:
        """Return a flat array from `allocate` as the caller's result, of this shape and dtype."""
        raise PluginError(f"{self.title} owns an array, so it must define lend")

    # Its clock

    def timestamp(self) -> Any:
        """Return the moment at which all work that has been started so far ends."""
        return time.perf_counter()

    def seconds_between(self, first: Any, second: Any) -> float:
        return second - first


def device_named(name: str) -> Device:
    return registry.load(registry.DEVICES, name)


@functools.cache
def installed_devices() -> list[Device]:
    """Return the devices besides the host whose plugins load."""
    devices = []
    for name in registry.entries(registry.DEVICES).keys() - {HOST_DEVICE}:
        with contextlib.suppress(PluginError):
            devices.append(device_named(name))
    return sorted(devices, key=lambda device: device.name)


@functools.cache
def is_usable(device: Device) -> bool:
    try:
        registry.require_device(device.name)
    except DeviceError:
        return False
    return True
