"""The routes. The server keeps no state per page: each request says which groups are open."""

import asyncio
import json
import mimetypes
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, Response, StreamingResponse
from fastapi.staticfiles import StaticFiles

from opweave_inspector.catalog import Catalog, Entry
from opweave_inspector.layout.worker import LayoutError, LayoutWorker
from opweave_inspector.schema import FunctionSummary, Live, Update, View
from opweave_inspector.server.guard import Guard
from opweave_inspector.view.boxes import panes_of
from opweave_inspector.view.folding import MAX_BOXES, Folded, fold, open_groups
from opweave_inspector.view.live import changing_values, live_of

WEB = (Path(__file__).parent.parent / "web").resolve()
_STREAM_SECONDS = 0.5


@dataclass(frozen=True)
class Folding:
    """The query parameters that pick a view."""

    opened: Annotated[list[str] | None, Query(description="Ids of groups to open, the latest last")] = None
    closed: Annotated[list[str] | None, Query(description="Ids of groups to close")] = None
    reduced: Annotated[bool, Query(description="Open nothing but the latest group")] = False

    def apply(self, entry: Entry) -> Folded:
        _, outline = entry.structure
        limit = 0 if self.reduced else MAX_BOXES
        return fold(outline, open_groups(outline, self.opened or (), self.closed or (), limit))


FoldingQuery = Annotated[Folding, Depends()]


def create_app(catalog: Catalog, worker: LayoutWorker, token: str, closing: threading.Event) -> FastAPI:
    app = FastAPI(title="opweave inspector", docs_url=None, redoc_url=None, openapi_url="/api/openapi.json")
    app.add_middleware(Guard, token=token)
    mimetypes.add_type("text/javascript", ".js")  # some systems' tables say otherwise, which stops modules
    app.mount("/web", StaticFiles(directory=WEB))

    def find(function_id: int) -> Entry:
        entry = catalog.find(function_id)
        if entry is None:
            raise HTTPException(404, f"there is no function {function_id}, or no longer")
        return entry

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return FileResponse(WEB / "index.html")

    @app.get("/api/functions", response_model=list[FunctionSummary])
    def functions() -> Response:
        """The functions on show, oldest first."""
        return _json_response(catalog.summaries())

    @app.get("/api/functions/{function_id}/view", response_model=View)
    def view(function_id: int, folding: FoldingQuery) -> Response:
        """The visible boxes and edges of every pane, laid out."""
        entry = find(function_id)
        try:
            try:
                return _json_response(_view(entry, folding, worker))
            except LayoutError:
                return _json_response(_view(entry, replace(folding, reduced=True), worker))
        except LayoutError as error:
            raise HTTPException(503, str(error)) from None

    @app.get("/api/functions/{function_id}/live", response_model=Live | None)
    def live(function_id: int, folding: FoldingQuery) -> Response:
        """A view's timings and last shapes, once."""
        return _json_response(_live_reader(find(function_id), folding)())

    @app.get("/api/stream", response_class=StreamingResponse)
    def stream(folding: FoldingQuery, function: int | None = None) -> Response:
        """Server-sent events: the functions and a view's timings and shapes, whenever they change."""
        entry = None if function is None else catalog.find(function)
        read_live = _live_reader(entry, folding) if entry else lambda: None
        events = _events(lambda: _json(Update(catalog.summaries(), read_live())), closing)
        return StreamingResponse(events, media_type="text/event-stream")

    return app


def _view(entry: Entry, folding: Folding, worker: LayoutWorker) -> View:
    panes = panes_of(entry.structure[0], folding.apply(entry))
    return View(panes, {pane.id: worker.lay_out(pane) for pane in panes}, folding.reduced)


def _live_reader(entry: Entry, folding: Folding) -> Callable[[], Live | None]:
    graph, folded = entry.structure[0], folding.apply(entry)
    values = changing_values(panes_of(graph, folded))

    def read() -> Live | None:
        function = entry.function()
        return None if function is None else live_of(function.timings(), graph, folded, values)

    return read


async def _events(read: Callable[[], str], closing: threading.Event) -> AsyncIterator[str]:
    """Nothing is queued: a browser that stalls holds up only this loop, and then gets the latest state."""
    last = None
    while not closing.is_set():
        data = await run_in_threadpool(read)
        if data != last:
            yield f"data: {data}\n\n"
        last = data
        await asyncio.sleep(_STREAM_SECONDS)


def _json(value: Any) -> str:
    # Validating our own dataclasses would only take the GIL from the training for longer.
    return json.dumps(value, default=vars, separators=(",", ":"))


def _json_response(value: Any) -> Response:
    return Response(_json(value), media_type="application/json")
