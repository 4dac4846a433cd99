"""Times repeated calls."""

from collections.abc import Callable
from time import perf_counter


def call_times(call: Callable[[], object], seconds: float, fewest: int = 7) -> list[float]:
    """The duration of each call, for `seconds` in all but for no fewer than `fewest` calls."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < fewest or perf_counter() < deadline:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return times
