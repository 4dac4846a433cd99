"""Compares opweave with itself: `python -m benchmarks.overheads.worker EXPERIMENT ARGUMENTS_AS_JSON`.

The last line of its output is a list of pairs, as JSON: a figure, and the one that it is held against.
"""

from __future__ import annotations

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np

import opweave as ow
from benchmarks import models
from benchmarks.engines.engine import LEARNING_RATE, Step
from benchmarks.engines.on_opweave import Opweave
from benchmarks.overheads import stopping
from benchmarks.timing import call_times
from opweave_cpu.llvm.machine import compiled_count

Pairs: TypeAlias = list[tuple[float, float]]

_ROWS_READ, _ROW_WIDTH, _DRAWS = 1024, 64, 4096
_SETTLING_SECONDS = 0.1
# It ends with its parent, even if that is killed.
_SPIN = "import os, sys\nprint(flush=True)\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


def new_batches(sizes: list[int], batches: Sequence[int]) -> Pairs:
    """Seconds for the cnn's first step on each further batch size, and from building it to its first."""
    model = models.build("cnn", sizes)
    start = time.perf_counter()
    step = Opweave().compiled_step(model, [("batch", *array.shape[1:]) for array in model.batch])
    step(*model.batch)
    first_seconds, pairs = time.perf_counter() - start, []
    for batch in batches:
        arrays = models.build("cnn", [batch, *sizes[1:]]).batch
        start = time.perf_counter()
        step(*arrays)
        pairs.append((time.perf_counter() - start, first_seconds))
    return pairs


def every_length(sizes: list[int], longest: int) -> Pairs:
    """The kernels of the transformer's step after every length up to `longest`, and after its own alone."""
    model, draw = models.build("transformer", sizes), models.Draw()
    batch, _, width = model.batch[0].shape
    step = Opweave().compiled_step(model, [(batch, "tokens", width), ("rows", models.VOCABULARY)])
    step(*model.batch)
    for_one = compiled_count()
    for tokens in range(1, longest + 1):
        step(draw.normal(batch, tokens, width), draw.one_hot(batch * tokens, models.VOCABULARY))
    return [(compiled_count(), for_one)]


def many_plugins(count: int) -> Pairs:
    """Milliseconds for a new process to import opweave with so many more plugins installed, and without."""
    timer = "import time; t = time.perf_counter(); import opweave; print(time.perf_counter() - t)"
    with tempfile.TemporaryDirectory() as full, tempfile.TemporaryDirectory() as empty:
        for name in (f"plugin{n}" for n in range(count)):
            Path(full, f"{name}.py").write_text("import opweave as ow\nop = ow.elementwise(lambda x: x)")
            (info := Path(full, f"{name}-1.dist-info")).mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[opweave.plugins]\n{name} = {name}\n")

        def milliseconds(folder: str) -> float:
            return 1e3 * float(subprocess.check_output([sys.executable, "-c", timer], cwd=folder))

        return [(milliseconds(full), milliseconds(empty)) for _ in range(5)]


def busy_core(model: str, sizes: list[int], seconds: float) -> Pairs:
    """Milliseconds for a step beside a spinning process, and alone. Means, since a median hides stalls."""
    step = _warm_step(model, sizes)
    alone = statistics.fmean(call_times(step, seconds))
    with _spinning_process():
        beside = statistics.fmean(call_times(step, seconds))
    return [(1e3 * beside, 1e3 * alone)]


def idle_workers(model: str, sizes: list[int], seconds: float) -> Pairs:
    """Milliseconds of CPU time that the process uses in a pause after some steps, and of that pause."""
    step = _warm_step(model, sizes)
    step()
    time.sleep(_SETTLING_SECONDS)
    used, start = time.process_time(), time.perf_counter()
    time.sleep(max(seconds, _SETTLING_SECONDS))
    return [(1e3 * (time.process_time() - used), 1e3 * (time.perf_counter() - start))]


def large_table(large: int, small: int, seconds: float) -> Pairs:
    """Microseconds for an SGD step on rows of a large embedding, and of a small one."""
    times = [statistics.median(call_times(_embedding_step(rows), seconds)) for rows in (large, small)]
    return [(1e6 * times[0], 1e6 * times[1])]


def long_chain(long: int, short: int) -> Pairs:
    """For each stage of a chain's life: its seconds with many ops and with few, and then its MiB."""
    command = [sys.executable, "-m", "benchmarks.overheads.chains"]
    both = [json.loads(subprocess.check_output([*command, str(ops)])) for ops in (long, short)]
    return [pair for stage in zip(*both, strict=True) for pair in zip(*stage, strict=True)]


def ctrl_c(size: int, delays: Sequence[float]) -> Pairs:
    """For each kind of work: the longest wait in seconds after a Ctrl-C at each delay, and one second."""
    works = (make(size) for make in stopping.WORK.values())
    return [(max(stopping.seconds_to_stop(work, delay) for delay in delays), 1) for work in works]


def _embedding_step(rows: int) -> Step:
    """Each call reads other rows, so that those of a large table are not in the processor's caches."""
    rng = np.random.default_rng(0)
    table = ow.Variable(rng.random((rows, _ROW_WIDTH), np.float32))
    ids = ow.input("ids", (_ROWS_READ,), "int64")
    loss = ow.mean(ow.nn.embedding(table, ids) ** 2)
    step = ow.compile([ids], loss, updates={table: table - LEARNING_RATE * ow.gradients(loss, table)})
    draws = itertools.cycle(rng.integers(rows, size=(_DRAWS, _ROWS_READ)))
    step(next(draws))
    return lambda: step(next(draws))


def _warm_step(model: str, sizes: list[int]) -> Step:
    step = Opweave().training_step(models.build(model, sizes))
    call_times(step, seconds=0)
    return step


@contextmanager
def _spinning_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _SPIN, str(os.getpid())], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


_EXPERIMENTS: Sequence[Callable[..., Pairs]] = (
    new_batches,
    every_length,
    busy_core,
    idle_workers,
    large_table,
    many_plugins,
    long_chain,
    ctrl_c,
)

if __name__ == "__main__":
    name, arguments = sys.argv[1:]
    experiment = {function.__name__: function for function in _EXPERIMENTS}[name]
    print(json.dumps(experiment(*json.loads(arguments))))
