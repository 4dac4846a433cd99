"""Who asks a tensor for its value, and what they could write instead."""

from __future__ import annotations

import dis
import functools
import math
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType

from opweave import registry
from opweave.graph.source_info import Source, is_ours
from opweave.graph.values import Use

_INSTEAD = {
    Use.LOOK: "use ow.print",
    Use.SIZE: "leave the size symbolic",
    Use.CHOICE: "choose with ow.where or ow.cond, and loop with ow.while_loop",
    Use.NUMBER: "write opweave's functions in the place of Python's, such as ow.cos(x) for math.cos(x)",
    Use.ARRAY: "write opweave's functions in the place of NumPy's, such as ow.stack(xs) for np.array(xs) "
    "and ow.asarray(array)[i] for array[i]",
}
_INSTEAD_OF_STORING = "a NumPy array holds only values, so for a[i] = v write a = ow.asarray(a).at[i].set(v)"
_PLUGINS = {"special": "special", "linalg": "linalg", "fft": "fft", "fftpack": "fft"}  # by SciPy's package
_CONVERTERS = frozenset({"asarray", "asanyarray", "ascontiguousarray"})
# These take a number from each tensor that they are given, alone or in a list, and go on computing with it.
_ON_NUMBERS = _CONVERTERS | {"array"} | {name for name in dir(math) if not name.startswith("is")}


def _callers() -> tuple[FrameType, list[FrameType]]:
    """Return the user's frame, and those of NumPy and SciPy that it has called, the outermost first."""
    frame, between = sys._getframe(1), list[FrameType]()
    while frame.f_back and (is_ours(frame) or _module(frame).startswith(("numpy.", "scipy."))):
        if not is_ours(frame):
            between.insert(0, frame)
        frame = frame.f_back
    return frame, between


def is_unasked(use: Use, copied: bool) -> bool:
    """Whether the running conversion is a step of a computation, unlike `float(t)` or `np.asarray(t)`."""
    frame, between = _callers()
    if "site-packages" in frame.f_code.co_filename or any("numpy.testing" in _module(f) for f in between):
        return False
    if between or _is_storing(frame):
        return True
    callee = _callee(frame.f_code, frame.f_lasti)
    return callee in _ON_NUMBERS if use is Use.NUMBER else not (copied or callee in _CONVERTERS)


@functools.lru_cache(256)
def _callee(code: CodeType, offset: int) -> str | None:
    """Return the last name of the function that is called there. Its text starts where the call's does."""
    *before, call = (step for step in dis.get_instructions(code) if step.offset <= offset)

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    names = (
        step.argval for step in before[::-1] if step.opname.startswith("LOAD_") and start(step) == start(call)
    )
    return next((name for name in names if isinstance(name, str)), None) if "CALL" in call.opname else None


def _is_storing(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("STORE_SUBSCR", "STORE_SLICE")


def advice(use: Use) -> str:
    """Return the advice for the code that is running, with the user's line."""
    frame, between = _callers()
    if in_scipy := [inner for inner in between if _module(inner).startswith("scipy.")]:
        text = _instead_of_scipy(in_scipy)
    elif _is_storing(frame):
        text = _INSTEAD_OF_STORING
    else:
        text = _INSTEAD[use]
    return f"{text}, at {Source(frame.f_code.co_filename, frame.f_lineno)}"


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _instead_of_scipy(frames: list[FrameType]) -> str:
    for module, name in _functions(frames):
        package = module.split(".")[1]
        if not name.startswith("_") and name in getattr(sys.modules[f"scipy.{package}"], "__all__", ()):
            plugin = _PLUGINS.get(package)
            if plugin and name in registry.load(registry.PLUGINS, plugin).__all__:
                return f"write ow.{plugin}.{name} for scipy.{package}.{name}, which takes only arrays"
            return f"scipy.{package}.{name} takes only arrays, so write it with opweave's functions"
    return "of SciPy's functions only the ufuncs take tensors, so write this one with opweave's"


def _functions(frames: list[FrameType]) -> Iterator[tuple[str, str]]:
    """Yield the module and name of each function, and of those that it wraps as a decorator."""
    for frame in frames:
        yield _module(frame), frame.f_code.co_name
        for wrapped in map(frame.f_locals.get, frame.f_code.co_freevars):
            if isinstance(wrapped, FunctionType) and wrapped.__module__.startswith("scipy."):
                yield wrapped.__module__, wrapped.__name__
