"""`ow.tf` against the results that were recorded from TensorFlow."""

import numpy as np
import pytest
from recorded import CASES, check

import opweave as ow

ONE_FOR_EACH_OP = list({case["op"]: name for name, case in CASES.items()}.values())
IMAGE_OPS = ("Conv2D", "MaxPool", "AvgPool", "SpaceToDepth", "DepthToSpace")


MODES = {
    "float64": {},
    "float32": {"dtype": "float32"},
    "unknown sizes": {"declare": lambda shape: (None,) * len(shape)},
    "unknown rank": {"declare": lambda _: None},
    "fed lists": {"feed_lists": True},
    "fed lists of unknown rank": {"feed_lists": True, "declare": lambda _: None},
}


def test_no_case_is_missing():
    assert (len(CASES), len(ONE_FOR_EACH_OP)) == (474, 79)


@pytest.mark.parametrize("mode", ["float64", "unknown sizes", "fed lists"])
@pytest.mark.parametrize("name", ONE_FOR_EACH_OP)
def test_one_case_of_each_op(name, mode):
    check(CASES[name], **MODES[mode])


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_every_case(name, mode):
    check(CASES[name], **MODES[mode])


@pytest.mark.parametrize("name", [name for name in ONE_FOR_EACH_OP if name.startswith(IMAGE_OPS)])
def test_channels_first(name):
    op, order = CASES[name]["op"], (0, 3, 1, 2)

    def moved(name, value):
        if name in ("strides", "ksize", "dilations", "input_sizes", "orig_input_shape"):
            return [value[axis] for axis in order]
        if name == "explicit_paddings":
            return np.reshape(value, (4, 2))[list(order)].ravel()
        return value.transpose(order) if isinstance(value, ow.Tensor) and name != "filter" else value

    def call(**args):
        y = getattr(ow.tf, op)(
            **{name: moved(name, value) for name, value in args.items()}, data_format="NCHW"
        )
        return y if op == "Conv2DBackpropFilter" else y.transpose(0, 2, 3, 1)

    check(CASES[name], call=call)
