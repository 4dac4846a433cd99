"""Whatever an array's layout or origin, each way into a graph gives what a clean array gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opweave as ow

CLEAN = np.arange(-20, 37).reshape(3, 19)


class DLPackOnly:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "Fortran order": np.asfortranarray,
    "negative strides": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "every other column": lambda a: a.repeat(2, 1)[:, ::2],
    "read-only": read_only,
    "misaligned": misaligned,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "lists": lambda a: a.tolist(),
    "a list of rows": list,
    "64 bits for 32": lambda a: a.astype(f"{a.dtype.kind}8"),
    "DLPack": DLPackOnly,
    "DLPack in Fortran order": lambda a: DLPackOnly(np.asfortranarray(a)),
}


def computed(x):
    return ow.nn.relu(x) * 3 - x[::-1]


def fed(value, dtype):
    x = ow.input("x", CLEAN.shape, dtype)
    function = ow.compile([x], computed(x))
    first = function(value)
    function(np.zeros(x.shape, dtype))
    assert_array_equal(function(value), first)  # a repeated call checks its feeds in native code
    return first


def assigned(value, dtype):
    variable = ow.Variable(np.zeros(CLEAN.shape, dtype))
    variable.assign(value)
    return ow.evaluate(computed(variable))


def by_default(value, dtype):
    x = ow.input("x", CLEAN.shape, dtype, default=value)
    return ow.compile([x], computed(x))()


WAYS_IN = {
    "feed": fed,
    "assign": assigned,
    "default": by_default,
    "Variable": lambda value, dtype: ow.evaluate(computed(ow.Variable(value, dtype=dtype))),
    "constant": lambda value, dtype: ow.evaluate(computed(ow.constant(value, dtype))),
}


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("way", WAYS_IN)
def test_the_result_is_that_of_a_clean_array(way, form, dtype):
    clean = CLEAN.astype(dtype)
    wanted = np.maximum(clean, 0) * 3 - clean[::-1]
    assert_array_equal(WAYS_IN[way](FORMS[form](clean), dtype), wanted, strict=True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("make", [ow.constant, ow.Variable, ow.nn.relu])
def test_without_a_dtype_the_value_decides(make, form):
    clean = abs(CLEAN).astype("float32")
    python_numbers = form == "lists" and make is ow.nn.relu  # an op on those alone keeps 64 bits
    wanted = clean.astype("float64") if form == "64 bits for 32" or python_numbers else clean
    assert_array_equal(ow.evaluate(make(FORMS[form](clean))), wanted, strict=True)


@pytest.mark.parametrize(
    ("way", "error"), [("feed", ow.FeedError), ("assign", TypeError), ("default", TypeError)]
)
@pytest.mark.parametrize("form", ["read-only", "lists", "DLPack"])
def test_floats_for_integers_are_refused(way, error, form):
    with pytest.raises(error, match="float64 values cannot stand for int32"):
        WAYS_IN[way](FORMS[form](CLEAN.astype(float)), "int32")


@pytest.mark.parametrize("way", ["feed", "assign", "default"])
def test_integers_that_do_not_fit_are_refused(way):
    with pytest.raises(ValueError, match="out of range for int32"):
        WAYS_IN[way](CLEAN + 2**31, "int32")


def test_the_graph_keeps_copies():
    array = np.ones(3, "float32")
    tensors = [ow.constant(array), ow.Variable(array), ow.Variable(array * 0)]
    tensors[2].assign(array)
    array[:] = 7
    assert_array_equal(ow.evaluate(tensors), np.ones((3, 3)))
