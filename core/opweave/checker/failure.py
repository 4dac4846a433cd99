"""How a check says that it failed."""

from typing import Any


class CheckError(AssertionError):
    """An op failed a check. `check` names it, and `sample` is the smallest input found that fails it."""

    check: str = ""
    sample: Any = None


def require(condition: Any, message: str) -> None:
    if not condition:
        raise CheckError(message)
