"""`ow.check`: the first check that an op fails, on the smallest input that shows it."""

from __future__ import annotations

import contextlib
import io
import re
import warnings

import numpy as np

import opweave as ow
from opweave import registry
from opweave.checker.checks import Checks, samples_of
from opweave.checker.failure import CheckError
from opweave.checker.runs import arguments
from opweave.checker.shrinking import shrunk


def op_names(target: str) -> list[str]:
    """`plugin.op` for each op of a plugin, or for the one that `target` names in that form."""
    plugin, _, name = (
        (target, "", "") if target in registry.entries(registry.PLUGINS) else target.rpartition(".")
    )
    ops = ow.published_ops(registry.load(registry.PLUGINS, plugin or name))
    if name and name not in ops:
        raise LookupError(
            f"the plugin {plugin!r} has no op named {name!r}; `opweave ops {plugin}.` lists them"
        )
    return [f"{plugin}.{found}" for found in ([name] if name else ops)]


def check(target: ow.Op | str, *, order: int = 2, only: str | None = None) -> None:
    """Raise `ow.CheckError` unless an op, `"plugin.op"`, or every op of `"plugin"` passes every check.

    `only` names the one check to make, such as `"fused against unfused"`.
    """
    __tracebackhide__ = True  # for pytest
    if isinstance(target, str):
        for plugin, _, name in (name.rpartition(".") for name in op_names(target)):
            check(ow.published_ops(registry.load(registry.PLUGINS, plugin))[name], order=order, only=only)
        return
    if not isinstance(target, ow.Op):
        raise TypeError(f"ow.check takes an op or the name of one, not {target!r}")
    try:
        samples = samples_of(target)
    except ow.PluginError:
        raise  # it needs an extra, which is no fault of the op's
    except Exception as error:
        raise CheckError(f"{target.name}: drawing samples failed: {_cause(error)}") from error
    if not samples:
        raise CheckError(f"{target.name} has no samples: declare some with @{target.name}.samples")
    for sample in samples:
        if only is not None and only not in (names := dict(Checks(target, sample, order))):
            raise ValueError(f"{target.name} has no check named {only!r} here; it has: {', '.join(names)}")
        if (failure := _first_failure(target, sample, order, only)) is not None:
            raise _smallest(target, sample, order, only, *failure)


def _first_failure(
    op: ow.Op, sample: ow.Sample, order: int, only: str | None, last: str | None = None
) -> tuple[str, Exception] | None:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, run in Checks(op, sample, order):
            try:
                if only in (None, name):
                    run()
            except Exception as error:
                return name, error
            if name == last:
                break
    return None


def _smallest(
    op: ow.Op, sample: ow.Sample, order: int, only: str | None, name: str, error: Exception
) -> CheckError:
    errors = [error]

    def fails(candidate: ow.Sample) -> bool:
        found = _first_failure(op, candidate, order, only, name)
        if found is None or found[0] != name or _gist(found[1]) != _gist(error):
            return False
        errors.append(found[1])
        return True

    # Any other error may be the op's proper answer to a sample that was cut down.
    checked = isinstance(error, CheckError)
    sample = shrunk(op, sample, fails) if checked else sample
    with np.printoptions(threshold=200, linewidth=100):
        given = "".join(f"\n  {key} = {value!r}" for key, value in arguments(op, sample, np.asarray).items())
    verdict = f"fails the check of {name}" if checked else "raises"
    title = "The smallest failing input" if checked else "The input"
    result = CheckError(f"{op.name} {verdict}: {_cause(errors[-1])}\n{title}:{given}")
    result.check, result.sample, result.__cause__ = name, sample, None if checked else error
    return result


def _gist(error: Exception) -> tuple[type, list[str]]:
    """Its words, without the figures and what says where."""
    return type(error), re.findall(r"\b(?!at\b|nan\b|inf\b)[a-z]{2,}", str(error))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, CheckError) else f"{type(error).__name__}: {error}"
