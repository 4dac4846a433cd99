"""Keeps the graph from other users of the machine, and from other sites open in the browser."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a forwarded one differs from ours. The name is what stops DNS rebinding.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Middleware that asks for the token on all paths but the page's own files, new routes included."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        reason = self.refusal(HTTPConnection(scope))
        app = self.app if reason is None else JSONResponse({"detail": reason}, 403)
        await app(scope, receive, send_with_headers)

    def refusal(self, request: HTTPConnection) -> str | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not _LOOPBACK_HOST.fullmatch(host):
            return "the inspector answers only as 127.0.0.1 or localhost"
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "the inspector answers only its own page"
        if path == "/" or path.startswith("/web/"):
            return None
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self.token.encode()):
            return "the token is missing or wrong: open the whole address that the inspector printed"
        return None
