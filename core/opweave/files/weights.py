"""`ow.save_weights` and `ow.load_weights`: the values of variables, without a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from opweave.errors import FileError
from opweave.files.atomic import AnyPath
from opweave.files.tensors import read_tensors, write_tensors
from opweave.graph.arrays import cast_within_kind
from opweave.graph.turns import Turn
from opweave.graph.variable import Variable, by_name

GRAPH = "opweave"  # the key of a saved function's graph in the metadata


def save_weights(holder: Any, path: AnyPath) -> None:
    """Write the variables of a layer, an optimizer or a function, or a list or dict of such things."""
    write_tensors(path, snapshot(_variables_of(holder)))


def load_weights(holder: Any, path: AnyPath, *, strict: bool = True) -> list[str]:
    """Assign a file's tensors to the variables of the same names: to all of them, or after an error to none.

    The file may be any safetensors file, or that of a function which contains `holder`. With
    `strict=False` names may be left over on either side. Returns those of the variables left unset.
    """
    variables, (arrays, metadata) = _variables_of(holder), read_tensors(path)
    prefix = _prefix(path, variables, arrays)
    unset = [name for name in variables if prefix + name not in arrays]
    unused = [key for key in arrays if key.startswith(prefix) and key[len(prefix) :] not in variables]
    if strict and unset:
        raise FileError(f"{path} has no value for {_some(unset)}; it has {_some(unused or list(arrays))}")
    if strict and unused and GRAPH not in metadata:
        raise FileError(
            f"{path} has {_some(unused)}, for which there is no variable; strict=False skips that"
        )
    values = {}
    for name, variable in variables.items():
        if (array := arrays.get(prefix + name)) is None:
            continue
        try:
            if array.shape != variable.shape:
                raise ValueError(f"the file's shape is {array.shape}, but the variable's is {variable.shape}")
            values[variable] = cast_within_kind(array, variable.dtype)
        except (TypeError, ValueError) as error:
            raise FileError(f"{path}: {name}: {error}") from None
    for turn, group in _by_turn(values).items():
        turn.take(lambda group: [variable.assign(values[variable]) for variable in group], group)
    return unset


def snapshot(variables: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    """The values, with no call of a function between those that it updates together."""
    values: dict[Variable, np.ndarray] = {}
    for turn, group in _by_turn(variables.values()).items():
        values |= turn.take(lambda group: {variable: variable.numpy() for variable in group}, group)
    return {name: values[variable] for name, variable in variables.items()}


def _by_turn(variables: Collection[Variable]) -> dict[Turn, list[Variable]]:
    groups = defaultdict(list)
    for variable in variables:
        groups[variable.turn.root()].append(variable)
    return groups


def _variables_of(holder: Any) -> dict[str, Variable]:
    if hasattr(holder, "named_variables"):
        return holder.named_variables()
    if isinstance(holder, Variable):
        holder = [holder]
    if isinstance(holder, list | tuple):
        if all(isinstance(item, Variable) for item in holder):
            return by_name(holder)
        holder = dict(enumerate(holder))
    if not isinstance(holder, Mapping):
        raise TypeError(
            f"expected variables, or layers, optimizers or functions that have some, not {holder!r}"
        )
    found: dict[str, Variable] = {}
    for key, item in holder.items():
        inner = (
            {"": item} if isinstance(item, Variable) else {f"/{n}": v for n, v in _variables_of(item).items()}
        )
        for name, variable in inner.items():
            if found.setdefault(f"{key}{name}", variable) is not variable:
                raise ValueError(f"two variables are both named {key}{name}")
    return found


def _prefix(path: AnyPath, names: Collection[str], keys: Collection[str]) -> str:
    """The scope under which the file has all of `names`, if it does not have them as they are."""
    if all(name in keys for name in names):
        return ""
    first = next(iter(names))
    scopes = (key.removesuffix(first) for key in keys if key.endswith(f"/{first}"))
    fitting = [scope for scope in scopes if all(scope + name in keys for name in names)]
    if len(fitting) > 1:
        raise FileError(
            f"{path} has such variables under {_some(fitting)}: choose with {{{fitting[0][:-1]!r}: layer}}"
        )
    return fitting[0] if fitting else ""


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more or "nothing"
