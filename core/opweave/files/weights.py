"""`ow.save_weights` and `ow.load_weights`: the values of variables, without a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from opweave.errors import FileError
from opweave.files.atomic import AnyPath
from opweave.files.checkpoints import open_checkpoint
from opweave.files.tensors import write_tensors
from opweave.graph.arrays import as_array, cast_within_kind
from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable, by_name
from opweave.locks import SharedLock
from opweave.trees import Tree, flatten, is_data

GRAPH = "opweave"  # the key of a saved function's graph in the metadata


def save_weights(holder: Any, path: AnyPath) -> None:
    """Write the variables of a layer, an optimizer or a function, or a tree of such things and of arrays."""
    write_tensors(path, snapshot(_variables_of(_present(holder), {})))


def load_weights(holder: Any, path: AnyPath, *, strict: bool = True) -> list[str]:
    """Assign a file's tensors to the variables of the same names: to all of them, or after an error to none.

    `path` is any safetensors file, such as that of a function which contains `holder`, or the index of a
    sharded checkpoint, or a folder with either. With `strict=False` names may be left over on either side.
    Returns those of the variables left unset. The arrays in a tree are overwritten in place.
    """
    arrays: dict[Variable, Any] = {}
    variables = _variables_of(_present(holder), arrays)
    _require_writable({name: arrays[v] for name, v in variables.items() if v in arrays})
    with open_checkpoint(path) as checkpoint:
        keys = checkpoint.shards.keys()
        prefix = _prefix(path, variables, keys)
        sources = {variable: prefix + name for name, variable in variables.items() if prefix + name in keys}
        unset = [name for name, variable in variables.items() if variable not in sources]
        unused = [key for key in keys if key.startswith(prefix) and key[len(prefix) :] not in variables]
        if strict and unset:
            raise FileError(f"{path} has no value for {_some(unset)}; it has {_some(unused or list(keys))}")
        if strict and unused and GRAPH not in checkpoint.metadata:
            raise FileError(
                f"{path} has {_some(unused)}, for which there is no variable; strict=False skips that"
            )

        def value_of(variable: Variable) -> np.ndarray:
            array = checkpoint.read(sources[variable])
            try:
                return _fitted(array, variable)
            except (TypeError, ValueError) as error:
                raise FileError(f"{path}: {sources[variable].removeprefix(prefix)}: {error}") from None

        # Reading everything twice finds each fault before any change, and holds one tensor at a time.
        for variable in sources:
            value_of(variable)
        _assign_all(list(_by_lock(sources).items()), value_of)
    for variable in arrays.keys() & sources.keys():
        arrays[variable][...] = variable.numpy()
    return unset


def _require_writable(arrays: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise TypeError(f"cannot load {name} in place: pass ow.tree_map(np.array, tree) for the tree")
    if len(set(map(id, arrays.values()))) < len(arrays):
        raise ValueError("one array stands in two places of the tree: pass ow.tree_map(np.array, tree)")


def _fitted(array: np.ndarray, variable: Variable) -> np.ndarray:
    if array.shape != variable.shape:
        raise ValueError(f"the file's shape is {array.shape}, but the variable's is {variable.shape}")
    with np.errstate(all="ignore"):  # a cast to bfloat16 would not report its overflow
        fitted = cast_within_kind(array, variable.dtype)
    if not np.can_cast(array.dtype, fitted.dtype) and np.isfinite(array[np.isinf(fitted)]).any():
        raise ValueError(f"the file has values that are out of range for {variable.dtype}")
    return fitted


def _assign_all(
    groups: list[tuple[SharedLock, list[Variable]]], value_of: Callable[[Variable], np.ndarray]
) -> None:
    """Ctrl-C takes effect at the end, since the old values are gone."""

    def assign(group: list[Variable]) -> None:
        while group:
            group[-1].assign(value_of(group[-1]))
            group.pop()

    try:
        for lock, group in groups:
            lock.take(assign, group)
    except KeyboardInterrupt:
        _assign_all(groups, value_of)
        raise
    except FileError as error:
        raise FileError(f"the file changed while it was loaded, so load it again: {error}") from None


def snapshot(variables: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    """The values, with no call of a function between those that it updates together."""
    values: dict[Variable, np.ndarray] = {}
    for lock, group in _by_lock(variables.values()).items():
        values |= lock.take(lambda group: {variable: variable.numpy() for variable in group}, group)
    return {name: values[variable] for name, variable in variables.items()}


def _by_lock(variables: Collection[Variable]) -> dict[SharedLock, list[Variable]]:
    groups = defaultdict(list)
    for variable in variables:
        groups[variable.lock.root()].append(variable)
    return groups


def _variables_of(holder: Any, arrays: dict[Variable, Any]) -> dict[str, Variable]:
    """An array in a tree gets a variable that stands for it, and both are added to `arrays`."""
    if hasattr(holder, "named_variables"):
        return holder.named_variables()
    if isinstance(holder, Variable):
        holder = [holder]
    if isinstance(holder, list | tuple):
        if all(isinstance(item, Variable) for item in holder):
            return by_name(holder)
        holder = dict(enumerate(holder))
    if not isinstance(holder, Mapping) and (tree := flatten(holder)[1]).container is not None:
        parts = zip(tree.keys, tree.parts_of(holder) or (), tree.children, strict=True)
        # A dataclass may hold settings beside its weights.
        holder = {key: part for key, part, child in parts if _holds_weights(child)}
    if not isinstance(holder, Mapping):
        raise TypeError(
            f"expected variables, or layers, optimizers or functions that have some, not {holder!r}"
        )
    found: dict[str, Variable] = {}
    for key, item in holder.items():
        if isinstance(item, Variable):
            inner = {"": item}
        elif is_data(item) and not isinstance(item, Tensor):
            inner = {"": Variable(as_array(item))}
            arrays[inner[""]] = item
        else:
            inner = {f"/{name}": variable for name, variable in _variables_of(item, arrays).items()}
        for name, variable in inner.items():
            if found.setdefault(f"{key}{name}", variable) is not variable:
                raise ValueError(f"two variables are both named {key}{name}")
    return found


def _present(holder: Any) -> Any:
    """Inside a tree None holds nothing, but by itself it is a mistake."""
    if holder is None:
        raise TypeError("expected variables, or layers, optimizers or functions that have some, not None")
    return holder


def _holds_weights(tree: Tree) -> bool:
    return bool(tree.paths()) or any(hasattr(value, "named_variables") for value in tree.static().values())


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
