"""Starting and stopping the server."""

import atexit
import errno
import os
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from typing import Self

from opweave import on_compile
from opweave_inspector.catalog import Catalog, Shown, showable
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.measures.probes import Prober

_LOOPBACK = "127.0.0.1"


class Inspector:
    """A server on a background thread, at `url` until `close()` or the end of the process."""

    def __init__(self, port: int = 0) -> None:
        # These take a while to import, and a notebook's picture or an export needs neither.
        import uvicorn  # noqa: PLC0415

        from opweave_inspector.server.app import create_app  # noqa: PLC0415

        listener, token = _listen(port), secrets.token_urlsafe(24)
        self.url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        self._catalog, self._worker, self._closing = Catalog(), LayoutWorker(), threading.Event()
        self._prober, self._process = Prober(), os.getpid()
        self._stop_following: Callable[[], None] | None = None
        app = create_app(self._catalog, self._worker, self._prober, token, self._closing)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=2
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="opweave inspector", daemon=True
        )
        self._thread.start()
        atexit.register(self._settle)

    def add(self, function: Shown) -> None:
        """Show a compiled function too, time it and watch it for NaNs. A shape error is drawn as well."""
        if self._closing.is_set():
            raise RuntimeError("this inspector is closed: start another with ow.inspect")
        self._catalog.add(function)

    def follow(self) -> None:
        """Show every function that is compiled from now on."""
        if self._stop_following is None and not self._closing.is_set():
            self._stop_following = on_compile(self._catalog.add)

    def close(self) -> None:
        """Stop serving, free the port and let go of the functions."""
        self._closing.set()
        if self._stop_following is not None:
            self._stop_following()
            self._stop_following = None
        self._server.should_exit = True
        self._worker.close()
        self._prober.close()
        self._thread.join()
        self._catalog.clear()
        atexit.unregister(self._settle)

    def _settle(self) -> None:
        if os.getpid() == self._process:  # a forked child may have copied a lock that is held
            self._prober.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Inspector {'(closed)' if self._closing.is_set() else f'at {self.url}'}>"


def inspect(function: Shown | None = None, *, port: int = 0, open_browser: bool = False) -> Inspector:
    """Serve the live graph of `function`, or without one of every function compiled from now on.

    Returns at once; the page is at the result's `url`. With `port` 0 the system picks a free one.
    """
    if function is not None:
        showable(function)
    inspector = Inspector(port)
    if function is None:
        inspector.follow()
    else:
        inspector.add(function)
    if open_browser and _has_display():
        threading.Thread(target=webbrowser.open, args=(inspector.url,), daemon=True).start()
    return inspector


def _listen(port: int) -> socket.socket:
    """Bind the socket outside the server's thread, so that errors reach the caller and requests wait."""
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise ValueError(f"the inspector's port must be an integer from 0 to 65535, not {port!r}")
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        why = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        message = f"the inspector cannot listen on port {port}: {why}. Choose another, or 0 for any free one"
        raise OSError(error.errno, message) from None
    # asyncio leaves this off on such a socket, and each body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _has_display() -> bool:
    # Without one, `webbrowser` would start a text browser in the terminal.
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
