"""Tells a model's parameters from its other initializers, which ONNX itself does not.

Exporters store equal arrays once: a fresh LayerNorm's scale, the next one's, and the ones of a GroupNorm's
helper may all be one initializer. So each use is judged, and gets the weight that it had before the export.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave_onnx.importing.limits import FREE_COPIES, Budget
from opweave_onnx.importing.records import Records, TorchCall
from opweave_onnx.importing.weights import Weight
from opweave_onnx.library import onnx

_CONTRACTIONS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_RECURRENT, _STATES = ("GRU", "LSTM", "RNN"), (5, 6)
_OPERATORS = ("add", "div", "mul", "sub")
_WITH_SETTINGS = ("clamp", "clamp_max", "clamp_min", "clip", "pow")
_MASKED = -1e4  # the least that masks add to a logit
_BUFFER = ""  # in the place of a parameter's name
_GENERATED = re.compile(r"::|^(val_)?\d+$|^/|Constant")
_CONSTANT = re.compile(r"(^|/)Constant(OfShape)?(_\d+)?_output")
_BUFFER_NAME = re.compile(r"(^|[._])(mask|mean|std|var|inv_freq|cached)$")
_FX_CONSTANT = re.compile(r"[bc]_|(new_)?(zeros|ones|full)|lift")


@dataclass(frozen=True)
class Use:
    index: int  # of the node in the graph
    node: Any
    slot: int

    @property
    def op(self) -> str:
        return self.node.op_type


def with_parameters_apart(model: Any, values: MutableMapping[str, Any], budget: Budget) -> list[Any]:
    """Add a weight to `values` for each merged parameter, and return the nodes changed to read them."""
    nodes, judge = list(model.graph.node), _Judge(model)
    stored = {name: value for name, value in values.items() if isinstance(value, Weight)}
    copies: Counter[int] = Counter()

    def copy(weight: Weight, name: str) -> Weight:
        copies[id(weight.array)] += 1
        if copies[id(weight.array)] > FREE_COPIES:
            budget.add_bytes(weight.array.nbytes)
        return Weight(name, weight.array)

    # PyTorch's older exporter writes `Identity(first)` for an initializer that equals an earlier one.
    aliases, layers = set(), {(name, judge.layer_of(name)): name for name in stored}
    for index, node in enumerate(nodes):
        if _is_identity(node) and (source := node.input[0]) in stored:
            (name,) = node.output
            twin = layers.setdefault((source, judge.layer_of(name)), name)
            if twin == name and (judge.is_pytorch or _is_uniform(stored[source].array)):
                values[name] = stored[name] = copy(stored[source], name)
            else:
                values[name] = values[source if twin == name else twin]
            aliases.add(index)

    for name, weight in stored.items():
        uses = [
            use for use in judge.uses[name] if use.index not in aliases or use.node.output[0] not in stored
        ]
        owners = [judge.owner(weight, use, shared=len(uses) > 1) for use in uses]
        # The initializer keeps its name for the parameter of that name, or else for the first one.
        is_own = name in owners if uses else judge.records.trainable.get(name, weight.array.ndim > 0)
        first = name if is_own else next(filter(None, owners), _BUFFER)
        weight.is_buffer, names = first == _BUFFER, {first: name}
        weight.is_parameter = not weight.is_buffer and judge.is_marked(name)
        for use, owner in zip(uses, owners, strict=True):
            if owner not in names:
                names[owner] = f"{name} as {owner or 'a buffer'}"
                values[names[owner]] = twin_weight = copy(weight, owner or "buffer")
                twin_weight.is_buffer = owner == _BUFFER
                twin_weight.is_parameter = not twin_weight.is_buffer and judge.is_marked(owner)
            if owner != first:
                nodes[use.index] = _reading(nodes[use.index], use.slot, names[owner])
    _tie_transposes(stored.values(), judge)
    for name, value in values.items():
        if isinstance(value, Weight) and value.is_buffer and not value.array.ndim:
            values[name] = value.constant
    return [node for index, node in enumerate(nodes) if index not in aliases]


def _tie_transposes(weights: Iterable[Weight], judge: "_Judge") -> None:
    """Tie again an embedding and an output layer whose shared matrix an exporter has stored both ways."""
    matrices = [w for w in weights if w.array.ndim == 2 and w.array.size and not w.is_buffer]
    by_first_row = {(w.array.shape, w.array[0].tobytes()): w for w in matrices}
    for weight in filter(judge.may_be_folded, matrices):
        flipped = weight.array.T
        source = by_first_row.get((flipped.shape, flipped[0].tobytes()))
        if source is None or source.transpose_of is not None or not np.array_equal(source.array, flipped):
            continue
        # Constants, identities and permutations may match by chance.
        is_varied = ((flipped != flipped.min()) & (flipped != flipped.max())).any()
        if is_varied and not np.array_equal(weight.array, flipped) and judge.may_be_tied(weight, source):
            weight.transpose_of = source


def _is_identity(node: Any) -> bool:
    return node.op_type == "Identity" and not node.domain and len(node.input) == len(node.output) == 1


def _reading(node: Any, slot: int, name: str) -> Any:
    changed = onnx.NodeProto()
    changed.CopyFrom(node)
    changed.input[slot] = name
    return changed


class _Judge:
    def __init__(self, model: Any) -> None:
        self.records, self.is_pytorch = Records(model), model.producer_name == "pytorch"
        self.uses: defaultdict[str, list[Use]] = defaultdict(list)
        self._makers = {name: node.op_type for node in model.graph.node for name in node.output}
        for index, node in enumerate(model.graph.node):
            for slot, name in enumerate(node.input):
                self.uses[name].append(Use(index, node, slot))

    def layer_of(self, name: str) -> str:
        """Return a key shared by the weights folded from two calls of a module, such as `/fc` and `/fc_1`."""
        paths = [use.node.name for use in self.uses[name] if not _is_identity(use.node)]
        if "::" in name and paths and paths[0].count("/") > 1:
            return re.sub(r"_\d+(?=/|$)", "", paths[0])
        return name

    def is_marked(self, name: str) -> bool:
        """Return whether the metadata, or else a name from a PyTorch module, shows a parameter."""
        if name in self.records.trainable:
            return self.records.trainable[name]
        if (origins := self.records.origins(name)) is not None:
            return bool(origins)
        return self.is_pytorch and not _GENERATED.search(name)

    def may_be_folded(self, weight: Weight) -> bool:
        """Return whether an exporter may have computed `weight`, so that it is no parameter of its own."""
        if weight.name in self.records.trainable:
            return False
        return not self.is_pytorch or bool(_GENERATED.search(weight.name))

    def may_be_tied(self, a: Weight, b: Weight) -> bool:
        """Return False if the metadata traces the two to different parameters."""
        ours, theirs = self.records.origins(a.name), self.records.origins(b.name)
        return ours is None or theirs is None or ours == theirs

    def owner(self, weight: Weight, use: Use, shared: bool) -> str:
        """Return the name of the parameter that this use reads, or `_BUFFER`."""
        if weight.name in self.records.trainable:
            return weight.name if self.records.trainable[weight.name] else _BUFFER
        if use.op == "BatchNormalization" and use.slot > 2:
            return _BUFFER
        origins, call = self.records.origins(weight.name), self.records.call_of(use.node)
        # The origins are those of just one of the arrays that were merged.
        if call and (shared or origins is None) and (owner := _argument(call, weight, use)) is not None:
            return weight.name if owner and (not shared or owner in (origins or ())) else owner
        if origins is None:
            return weight.name if self._seems_learned(weight, use) else _BUFFER
        if origins and shared and call and call.op in _OPERATORS and _is_uniform(weight.array):
            return call.arguments[use.slot % len(call.arguments)]  # such as views of two fresh layer scales
        return weight.name if origins else _BUFFER

    def _seems_learned(self, weight: Weight, use: Use) -> bool:
        name, array = weight.name, weight.array
        if not array.ndim or _CONSTANT.search(name) or (self.is_pytorch and _BUFFER_NAME.search(name)):
            return False
        if use.op in _CONTRACTIONS or not array.size:
            return True
        generated = bool(_GENERATED.search(name))
        if use.op == "InstanceNormalization" and self._is_group_norm(use.node):
            return not (array == (1 if use.slot == 1 else 0)).all()
        if self._is_state(use) and (generated or not self.is_pytorch):
            return bool(array.any())
        if array.size == 1 and generated and use.op.lower() in _OPERATORS:  # such as attention's scale
            return False
        return use.op in _RECURRENT or not _is_table(array)

    def _is_group_norm(self, node: Any) -> bool:
        readers = {use.op for name in node.output for use in self.uses[name]}
        return self._makers.get(node.input[0]) == "Reshape" and readers == {"Reshape"}

    def _is_state(self, use: Use) -> bool:
        """Return whether `use` reads a recurrent op's initial state, maybe sliced or repeated."""
        for _ in range(3):
            if use.op not in ("Expand", "Gather", "Slice", "Tile") or not use.node.output:
                break
            use = next(iter(self.uses[use.node.output[0]]), use)
        return use.op in _RECURRENT and use.slot in _STATES


def _argument(call: TorchCall, weight: Weight, use: Use) -> str | None:
    """Return the call's parameter that this use reads, `_BUFFER`, or None if the call does not tell."""
    if use.op in _RECURRENT:
        if use.slot in _STATES:
            return _BUFFER if any(map(_FX_CONSTANT.match, call.arguments[1:3])) else None
        return None
    if call.op in _WITH_SETTINGS and call.parameters and len(call.arguments) > 1:
        return call.parameters[-1 if use.op == "Min" or use.slot == 2 else 0]
    if not weight.array.ndim:
        return call.parameters[0] if call.parameters and call.op in _OPERATORS else _BUFFER
    if call.op == "group_norm" and use.op == "InstanceNormalization":
        return _BUFFER
    if call.parameters:  # a scale or matrix comes before its bias
        return call.parameters[-1 if use.op == "Add" or use.slot == 2 else 0]
    constant = any(map(_FX_CONSTANT.match, call.arguments)) or (
        "norm" in call.op and len(call.arguments) == 1
    )
    return _BUFFER if constant and _is_uniform(weight.array) else None


def _is_uniform(array: np.ndarray) -> bool:
    return bool((array == array.flat[:1]).all())


def _is_table(array: np.ndarray) -> bool:
    """Return whether `array` is a mask or a table of sines and cosines, which no training produces."""
    lowest = float(array.min())
    if not np.isfinite(lowest) or (lowest <= _MASKED and ((array == lowest) | (array == 0)).all()):
        return True
    first = array.reshape(-1, array.shape[-1])[0]
    zeros_and_ones = array if lowest == 0 else first  # sin 0 and cos 0
    return array.size > first.size and set(np.unique(zeros_and_ones).tolist()) == {0, 1}
