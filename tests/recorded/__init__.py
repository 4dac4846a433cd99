"""`ow.tf` against results recorded from TensorFlow; see NOTICE.

A case is a line of JSON with `op`, `args` and `outputs`, in which an array is {dtype, shape, data}. If it has
`wrt`, a list of (argument, place in its list), it has two derivatives. With w(t, p) = cos(p + 0, 1, ...):

    first  = d/dx Σ w(y, 1) * y * (1 + y)
    second = d/dx Σ w(x, 2) * first
"""

import gzip
import json
from pathlib import Path

import numpy as np
from oracles import assert_close, scales

import opweave as ow

TOLERANCE = {"float64": 2e-6, "float32": 5e-4}  # of each element's own scale
LAST_DIGIT = 1e-9  # derivatives were recorded to nine decimal places

# The arguments that are tensors in TensorFlow, but lists or numbers in the cases.
TENSORS_IN_TENSORFLOW = """begin block_shape concat_dim crops depth dims end filter_sizes hypothesis_shape
    input_sizes multiples num_lower num_segments num_upper orig_input_shape paddings perm shape size
    size_splits truth_shape axis strides num_bits ksize ksizes rates""".split()

with gzip.open(Path(__file__).with_name("tf_ops.jsonl.gz")) as lines:
    CASES = {case["id"]: case for case in map(json.loads, lines)}


def decoded(value, dtype):
    if isinstance(value, dict):
        array = np.array(value["data"], dtype if value["dtype"] == "float64" else value["dtype"])
        return array.reshape(value["shape"])
    return [decoded(item, dtype) for item in value] if isinstance(value, list) else value


def check(case, dtype="float64", declare=lambda shape: shape, feed_lists=False, call=None, device="cpu"):
    feeds = {}

    def fed(value):
        if isinstance(value, np.ndarray):
            x = ow.input(f"x{len(feeds)}", declare(value.shape), value.dtype)
            feeds[x] = value
            return x
        return list(map(fed, value)) if isinstance(value, list) else value

    def weighted(tensors, like, phase):
        """The weights are fed, so that `scales` sees the terms that they make cancel."""
        waves = {
            ow.input(f"w{phase}_{n}", a.shape, a.dtype): np.cos(np.arange(a.size) + phase).reshape(a.shape)
            for n, a in enumerate(like)
        }
        feeds.update({wave: values.astype(wave.dtype) for wave, values in waves.items()})
        return [wave * tensor for wave, tensor in zip(waves, tensors, strict=True)]

    def argument(name, value):
        value = decoded(value, dtype)
        if feed_lists and name in TENSORS_IN_TENSORFLOW and "dtype" not in str(case["args"][name]):
            value = np.array(value, np.int32)
        return fed(value)

    args = {name: argument(name, value) for name, value in case["args"].items()}
    wanted = {part: decoded(case[part], dtype) for part in ("outputs", "first", "second") if part in case}
    ys = (call or getattr(ow.tf, case["op"]))(**args)
    found = {"outputs": list(ys) if isinstance(ys, tuple) else [ys]}
    if "wrt" in case:
        xs = [args[name] if place is None else args[name][place] for name, place in case["wrt"]]
        losses = weighted([y * (1 + y) for y in found["outputs"]], wanted["outputs"], 1)
        found["first"] = ow.gradients(losses, xs)
        found["second"] = ow.gradients(weighted(found["first"], wanted["first"], 2), xs)
    function = ow.compile(list(feeds), found, device=device)
    for part, arrays in function(*feeds.values()).items():
        sizes = map(np.abs, wanted[part])
        if dtype == "float32":  # only there is the rounding of terms that cancel large enough to matter
            sizes = scales(lambda *moved, part=part: function(*moved)[part], *feeds.values(), step=1e-3)
        for array, expected, size in zip(arrays, wanted[part], sizes, strict=True):
            assert (array.shape, array.dtype) == (expected.shape, expected.dtype), part
            if dtype == "float32" and case["op"] == "Softmax":
                size = size + wanted["outputs"][0]  # y * (dy - Σ dy * y) cancels as y nears 1
            limit = TOLERANCE[dtype] * np.minimum(size, np.abs(expected).max(initial=0))
            assert_close(array, expected, 1, limit + (part != "outputs") * LAST_DIGIT / 2)
