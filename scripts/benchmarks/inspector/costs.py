"""What a training step pays for being watched or checked. The two ways take turns, so drift cancels."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import opweave as ow
from benchmarks import models, sizes
from benchmarks.engines.on_opweave import Opweave
from benchmarks.inspector import crowd
from benchmarks.inspector.browser import Figure, chromium
from benchmarks.timing import call_times

_WATCHING_LIMITS = {"cnn": 3, "mlp_small": 15}
_CROWD_LIMIT, _STALL_LIMIT = 25, 250
_CHECKING_LIMIT, _GROWTH_LIMIT = 10, 1
_SETTLING, _WINDOW, _SHORT_WINDOW = 3.0, 4.0, 0.5  # seconds
_MILLION = 1_000_000


def watching(rounds: int) -> Iterator[Figure]:
    """By the wall clock, so the browser's own work on the same cores counts."""
    with chromium() as browser:
        for name, limit in _WATCHING_LIMITS.items():
            (plain, batch), ratios = _training(name), []
            watched = _copy(plain)
            with ow.inspect(watched) as inspector:
                watched(*batch)
                for _ in range(rounds):
                    before = _mean_seconds(plain, batch, _WINDOW / 2)
                    with _attached(browser, inspector.url):
                        _mean_seconds(watched, batch, _SETTLING)
                        during = _mean_seconds(watched, batch, _WINDOW)
                    _mean_seconds(plain, batch, _SHORT_WINDOW)  # while the page closes
                    ratios.append(2 * during / (before + _mean_seconds(plain, batch, _WINDOW / 2)))
            yield f"{name} step with a browser attached", 100 * (median(ratios) - 1), limit, "%"


def crowded(rounds: int) -> Iterator[Figure]:
    """While twenty readers load the page and click through it."""
    for name in _WATCHING_LIMITS:
        (plain, batch), ratios, longest = _training(name), [], []
        watched = _copy(plain)
        with ow.inspect(watched) as inspector:
            _mean_seconds(watched, batch, _SHORT_WINDOW)
            with chromium() as browser:
                visit = crowd.recorded(browser, inspector.url)
            for _ in range(rounds):
                before, times = _mean_seconds(plain, batch, _WINDOW / 2), list[float]()
                with crowd.start(visit) as readers:
                    started = time.perf_counter()
                    while readers.poll() is None:
                        times += call_times(partial(watched, *batch), _SHORT_WINDOW)
                    during = (time.perf_counter() - started) / len(times)
                if readers.returncode:
                    raise RuntimeError("a reader's request failed")
                ratios.append(2 * during / (before + _mean_seconds(plain, batch, _WINDOW / 2)))
                longest.append(max(times))
        title = f"{name} step with {crowd.READERS} readers clicking"
        yield title, 100 * (median(ratios) - 1), _CROWD_LIMIT, "%"
        yield f"{title}: the longest", 1000 * median(longest), _STALL_LIMIT, "ms"


def checking(rounds: int) -> Iterator[Figure]:
    plain, batch = _training("cnn")
    checked = _copy(plain, check_numerics=True)
    ratios = [
        _mean_seconds(checked, batch, _SHORT_WINDOW) / _mean_seconds(plain, batch, _SHORT_WINDOW)
        for _ in range(4 * rounds)
    ]
    yield "cnn step with check_numerics", 100 * (median(ratios) - 1), _CHECKING_LIMIT, "%"


def memory(_rounds: int) -> Iterator[Figure]:
    step, batch = _training("mlp_small")
    with chromium() as browser, ow.inspect(step) as inspector:
        step(*batch)
        _attached(browser, f"{inspector.url}#table=variables")
        _mean_seconds(step, batch, 2 * _SETTLING)
        before = _resident_mebibytes()
        for _ in range(_MILLION):
            step(*batch)
        growth = _resident_mebibytes() - before
    yield "memory gained in a million watched mlp_small steps", growth, _GROWTH_LIMIT, "MiB"


def _training(name: str) -> tuple[ow.Function, list[Any]]:
    model = models.build(name, sizes.STANDARD[name])
    return Opweave().compiled_step(model, [array.shape for array in model.batch]), model.batch


def _copy(step: ow.Function, **options: Any) -> ow.Function:
    """On the same variables, since a step's time depends on their values."""
    return ow.compile(step.inputs, step.outputs[0], step.updates, **options)


def _attached(browser: Any, url: str) -> Any:
    page = browser.new_page()
    page.goto(url)
    page.wait_for_selector(".box[data-heat='4']")
    return page


def _mean_seconds(step: ow.Function, batch: list[Any], seconds: float) -> float:
    step(*batch)
    started, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        step(*batch)
        calls += 1
    return spent / calls


def _resident_mebibytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024
