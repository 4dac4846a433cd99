"""Checks operators in forked processes, which need not import PyTorch again, and may crash or hang."""

import gc
import multiprocessing
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from operator_samples.cases import Settings
from operator_samples.checking import Verdict, check

_OPERATORS_PER_WORKER = 60  # compiled code is never freed


def _work(names: Sequence[str], settings: Settings, pipe: Connection) -> None:
    gc.freeze()  # tracing makes many objects, and each collection would visit all of PyTorch's
    gc.set_threshold(100_000)
    for name in names:
        pipe.send(check(name, settings))


def verdicts(names: Sequence[str], settings: Settings, timeout: float) -> Iterator[Verdict]:
    context, done = multiprocessing.get_context("fork"), 0
    while share := names[done : done + _OPERATORS_PER_WORKER]:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(share, settings, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            for name in share:
                done += 1
                if not receiver.poll(timeout):
                    yield Verdict(name, "failing", notes=[f"no answer in {timeout:g} seconds"])
                    break
                yield receiver.recv()
        except EOFError:
            worker.join()
            yield Verdict(name, "failing", notes=[f"the process ended with {worker.exitcode}"])
        finally:
            worker.kill()
            worker.join()
