"""The routes. The server keeps no state per page: each request says what it wants to see."""

import contextlib
import threading
from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request
from fastapi.responses import HTMLResponse, Response, StreamingResponse

from opweave_inspector import schema
from opweave_inspector.assets import assets, modules
from opweave_inspector.catalog import Catalog
from opweave_inspector.comparison import compare
from opweave_inspector.errors import LayoutError, NotFoundError, RefusedError
from opweave_inspector.exports.files import FORMATS, Suffix, rendered
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.measures.probes import Prober
from opweave_inspector.plugins import installed_plugins
from opweave_inspector.server.guard import Guard
from opweave_inspector.server.queries import LookQuery, PlanQuery, WantsQuery
from opweave_inspector.server.stream import Streams

_STATUSES: dict[type[Exception], int] = {NotFoundError: 404, RefusedError: 409, LayoutError: 503}
_FUNCTION = "/api/functions/{function_id}"


def create_app(
    catalog: Catalog, worker: LayoutWorker, prober: Prober, token: str, closing: threading.Event
) -> FastAPI:
    app = FastAPI(title="opweave inspector", docs_url=None, redoc_url=None, openapi_url="/api/openapi.json")
    app.add_middleware(Guard, token=token)
    for kind in _STATUSES:
        app.add_exception_handler(kind, _refusal)
    streams = Streams(closing)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        worker.prepare()
        # Without this, the browser would learn of the modules one level of imports at a time.
        links = ", ".join(f"<{address}>; rel=modulepreload" for address in modules())
        return HTMLResponse(assets()["web/index.html"].text, headers={"Link": links})

    # From memory and on no other thread: a page has forty, and each switch takes the GIL from the training.
    @app.get("/web/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if (found := assets().get(f"web/{name}")) is None:
            raise NotFoundError("the page has no such file")
        return Response(found.text, media_type=found.media_type)

    @app.get("/api/functions", response_model=list[schema.FunctionSummary])
    def functions() -> Response:
        """The functions on show, oldest first."""
        return _json(catalog.summaries())

    @app.get(f"{_FUNCTION}/view", response_model=schema.View)
    def view(function_id: int, look: LookQuery) -> Response:
        """The visible boxes and edges of every pane, laid out."""
        return _json(catalog.find(function_id).view(look, worker))

    @app.get(f"{_FUNCTION}/live", response_model=schema.Live)
    def live(function_id: int, look: LookQuery, wants: WantsQuery) -> Response:
        """A view's timings and last shapes, once."""
        return _json(catalog.find(function_id).live(look, wants))

    @app.get(f"{_FUNCTION}/boxes/{{box}}", response_model=schema.Details)
    def details(function_id: int, box: str, plan: PlanQuery = None) -> Response:
        """All about a node or a group."""
        return _json(catalog.find(function_id).details(plan, box))

    @app.get(f"{_FUNCTION}/search", response_model=list[schema.Match])
    def search(
        function_id: int, text: Annotated[str, Query(max_length=500)], plan: PlanQuery = None
    ) -> Response:
        """The nodes that have every word of `text`."""
        return _json(catalog.find(function_id).index(plan).search(text))

    @app.get(f"{_FUNCTION}/values/{{value}}", response_model=schema.Statistics)
    def values(
        function_id: int, value: Annotated[str, Path(pattern=r"^[tb][0-9]{1,18}$")], plan: PlanQuery = None
    ) -> Response:
        """A tensor's statistics, from a run on recent feeds that changes no variable."""
        return _json(catalog.find(function_id).statistics(plan, value, prober))

    @app.get(f"{_FUNCTION}/profile", response_model=schema.Times)
    def profile(function_id: int) -> Response:
        """Times every op on its own, on recent feeds. No variable changes."""
        return _json(catalog.find(function_id).profile(prober))

    @app.get(f"{_FUNCTION}/plans/{{plan}}/kernels/{{index}}/code", response_model=dict[str, str])
    def code(function_id: int, plan: int, index: int) -> Response:
        """What was generated for a kernel, by language."""
        return _json(catalog.find(function_id).code(plan, index, prober))

    @app.get(f"{_FUNCTION}/problem", response_model=schema.Problem | None)
    def problem(function_id: int) -> Response:
        """Where the first value that was not finite began, or the shape conflict."""
        return _json(catalog.find(function_id).problem())

    @app.get(f"{_FUNCTION}/export/{{suffix}}", response_class=Response)
    def export(function_id: int, suffix: Suffix) -> Response:
        """The function as a file."""
        content = rendered([catalog.find(function_id)], suffix, worker)
        disposition = {"Content-Disposition": f'attachment; filename="graph.{suffix}"'}
        return Response(content, headers=disposition, media_type=FORMATS[suffix])

    @app.get("/api/compare", response_model=schema.Comparison)
    def comparison(first: int, second: int) -> Response:
        """Two functions' ops, paired, with their shapes and times."""
        return _json(compare(catalog.find(first), catalog.find(second)))

    @app.get("/api/plugins", response_model=list[schema.Plugin])
    def plugins() -> Response:
        """The installed plugins and their ops."""
        return _json(installed_plugins())

    @app.get("/api/stream", response_class=StreamingResponse, responses={200: {"model": schema.Update}})
    async def stream(look: LookQuery, wants: WantsQuery, function: int | None = None) -> Response:
        """Server-sent events: the functions and a view's timings and shapes, whenever they change."""

        def read() -> str:
            found = None
            with contextlib.suppress(NotFoundError, RefusedError):  # the list of functions is still news
                subject = catalog.find(function or 0)
                found = subject.live(look, wants)
                if wants.table == "variables":
                    subject.sample_norms(prober)
            return schema.to_json(schema.Update(catalog.summaries(), found))

        return StreamingResponse(streams.events(read), media_type="text/event-stream")

    return app


def _json(value: Any, status: int = 200) -> Response:
    return Response(schema.to_json(value), status, media_type="application/json")


async def _refusal(_request: Request, error: Exception) -> Response:
    return _json({"detail": str(error)}, _STATUSES[type(error)])
