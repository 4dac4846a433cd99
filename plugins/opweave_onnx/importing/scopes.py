"""Scopes for a graph's nodes, from the best that its exporter left: paths, metadata, or weights' names."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

Scope = tuple[str, ...]
_MAX_DEPTH, _MAX_FLAT_DEPTH, _MAX_TEXT = 12, 3, 1000


def _words(name: str, separator: str) -> list[str]:
    """Split a name into words. A number stays with the word before it: `layer.0`."""
    return [word for word in re.split(rf"{re.escape(separator)}(?!\d+(?:[._]|$))", name[:_MAX_TEXT]) if word]


def _path(name: str) -> Scope:
    """Return all but the last part of `a/b/c` or `a.b.c`."""
    return tuple((_words(name, "/") if "/" in name else _words(name, "."))[:-1])


def _from_metadata(node: Any) -> Scope | None:
    """Return the scope in PyTorch's list of modules, such as "['', 'layer1', 'layer1.0', 'relu']"."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            modules = re.findall(r"'([^']*)'", entry.value[:_MAX_TEXT])[:-1]
            return tuple(_words(modules[-1], ".")) if modules else ()
    return None


def _is_generated(name: str, op: str) -> bool:
    return not name or "::" in name or bool(re.fullmatch(r"(node_.*|[a-z]?\d+|val_\d+)", name)) or (
        name.lower().rstrip("0123456789_") == op.lower()
    )  # fmt: skip


def _flat_words(node: Any, weights: Collection[str]) -> list[str]:
    """Guess a scope from a node name such as `stage1_conv0_fwd`, or a weight such as `res2_branch2a_w`."""
    names = [node.name, *(name for name in node.input if name in weights)]
    name = next((name for name in names if not _is_generated(name, node.op_type)), "")
    *folders, last = _words(name, "/") or [""]
    return [*folders, *(_path(last) or _words(last, "_")[:-1][:_MAX_FLAT_DEPTH])]


def scopes_of(nodes: Sequence[Any], initializers: Collection[str]) -> list[Scope]:
    """Return each node's scope. One with no name to go by takes that of its latest input."""
    told = [_from_metadata(node) for node in nodes]
    told = [_path(n.name) if s is None and "/" in n.name else s for n, s in zip(nodes, told, strict=True)]
    if not any(told):
        filled = (node.output for node in nodes if node.op_type == "ConstantOfShape")
        weights = {*initializers, *itertools.chain(*filled)}
        told = [tuple(_flat_words(node, weights)) or None for node in nodes]
        while len({scope[0] for scope in told if scope}) == 1 and all(len(s) > 1 for s in told if s):
            told = [scope and scope[1:] for scope in told]  # a word that all share says nothing
    found: list[Scope] = []
    makers: dict[str, int] = {}
    for node, scope in zip(nodes, told, strict=True):
        if scope is None:
            maker = max((makers[name] for name in node.input if name in makers), default=None)
            scope = () if maker is None else found[maker]
        makers.update(dict.fromkeys(node.output if node.op_type != "Constant" else (), len(found)))
        found.append(scope[:_MAX_DEPTH])
    return found
