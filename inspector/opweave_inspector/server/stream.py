"""Server-sent events, at a bounded cost to the training however many pages listen.

Nothing is queued: a browser that stalls holds up only its own loop, and then gets the latest state.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable

from fastapi.concurrency import run_in_threadpool

# Events come quickly after a click, and slow down while the page is only watched: each costs it a repaint.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _SLOWING = 0.4, 2.0, 1.25
_SHARE = 0.01  # of one core, for all streams together
_LONGEST_REST, _WAKE_EVERY = 2.0, 0.2


class Streams:
    def __init__(self, closing: threading.Event) -> None:
        self._closing, self._turn, self._rested = closing, asyncio.Lock(), 0.0

    async def events(self, read: Callable[[], str]) -> AsyncIterator[str]:
        last, pause = await run_in_threadpool(read), _SHORTEST_PAUSE
        yield f"data: {last}\n\n"
        while await self._sleep(pause):
            async with self._turn:
                if not await self._sleep(self._rested - time.monotonic()):
                    return
                data, seconds = await run_in_threadpool(_costed, read)
                self._rested = time.monotonic() + min(seconds / _SHARE, _LONGEST_REST)
            pause = _SHORTEST_PAUSE if data == last else min(pause * _SLOWING, _LONGEST_PAUSE)
            if data != last:
                yield f"data: {(last := data)}\n\n"

    async def _sleep(self, seconds: float) -> bool:
        """Sleep, and return False as soon as the inspector closes."""
        until = time.monotonic() + seconds
        while not self._closing.is_set() and (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _WAKE_EVERY))
        return not self._closing.is_set()


def _costed(read: Callable[[], str]) -> tuple[str, float]:
    started = time.thread_time()
    return read(), time.thread_time() - started
