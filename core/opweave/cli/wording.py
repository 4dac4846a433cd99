"""Counts, times, errors and ops as text, for the terminal and the inspector."""

from inspect import cleandoc

from opweave.kinds.op import Op


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 op` or `1,200 ops`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float, *, decimals: int = 2, micro: str = "us") -> str:
    """Return a time to three digits, of which at most `decimals` follow the point, in s, ms or `micro`."""
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else (micro, 1e6)
    value = seconds * scale
    return f"{value:.{min(decimals, 0 if value >= 99.95 else 1 if value >= 9.995 else 2)}f} {unit}"


def described(error: Exception) -> str:
    """Return an error's message, without the number that an `OSError` has."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def summary_of(op: Op) -> str:
    """Return the first paragraph of the op's docstring, as one line."""
    return " ".join(cleandoc(op.function.__doc__ or "").split("\n\n")[0].split())
