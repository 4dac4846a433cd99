"""Does equal work once. The layers of a model, and the steps of an unrolled loop, ask the same questions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
_MISSING = object()
_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("memoised results", default=None)


@contextmanager
def memoising() -> Iterator[None]:
    """Keep the results of `memoised` functions until the block ends.

    Each plan has a block of its own, so no plan depends on an earlier one, relies on the guards of its
    dynamic sizes, or keeps its tensors alive.
    """
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def memoised(function: Function) -> Function:
    """Mark a pure function of hashable arguments. Callers share its result, so they must not change it."""

    @functools.wraps(function)
    def lookup(*arguments: Hashable) -> Any:
        if (results := _results.get()) is None:
            return function(*arguments)
        key = function, arguments
        if (found := results.get(key, _MISSING)) is _MISSING:
            found = results[key] = function(*arguments)
        return found

    return cast(Function, lookup)


if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property:  # noqa: N801
        """That of `functools` takes a lock before Python 3.12, which costs more than most properties do."""

        def __init__(self, function):
            self._function, self.__doc__ = function, function.__doc__

        def __get__(self, instance, _owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self._function.__name__] = self._function(instance)
            return value
