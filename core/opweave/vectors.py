"""`ow.vectors`: SIMD by hand in a general op's CPU kernel, for loops that no compiler vectorises.

A vector is 64 bytes of floats or complex numbers, on every processor. Vectors take `+`, `-` and `*`, with
each other and with numbers, and a product may fuse with the sum that follows it. A pointer takes `+` and
`[]`, in elements. Nothing is checked. These functions exist only in compiled code.
"""

from typing import Any, NoReturn

BYTES = 64


def _only_compiled() -> NoReturn:
    raise TypeError("the functions of ow.vectors can be called only in a general op's CPU kernel")


def pointer(array: Any, like: Any) -> Any:
    """The start of a contiguous array, or another pointer, as elements of the dtype of the array `like`."""
    _only_compiled()


def lanes(place: Any) -> int:
    """How many of a pointer's elements make a vector."""
    _only_compiled()


def load(place: Any, count: int) -> Any:
    """The vector of `place[0]`, `place[1]` and so on. Lanes from `count` on are zero, and read nothing."""
    _only_compiled()


def load_backwards(place: Any, count: int) -> Any:
    """As `load`, of `place[0]`, `place[-1]` and so on."""
    _only_compiled()


def load_transposed(place: Any, stride: int, rows: int, columns: int) -> Any:
    """A tuple of the columns of a square of memory. Zeros follow its `columns`, and the last row repeats."""
    _only_compiled()


def store(place: Any, vector: Any, count: int) -> None:
    """Write the lanes of `vector` that come before `count`."""
    _only_compiled()


def prefetch(place: Any) -> None:
    """Start to bring a line of memory into the cache. It may lie outside any array."""
    _only_compiled()


def conjugate(vector: Any) -> Any:
    """The conjugates of a vector of complex numbers."""
    _only_compiled()


def times_i(vector: Any) -> Any:
    """A vector of complex numbers times the imaginary unit, exactly."""
    _only_compiled()
