"""What is no plain array of numbers gives the right value or is refused."""

import numpy as np
import pytest

import opweave as ow


def fed(value, dtype):
    x = ow.input("x", None, dtype)
    return ow.evaluate(x, {x: value})


def as_constant(value, dtype):
    return ow.evaluate(ow.constant(value, dtype))


@pytest.mark.parametrize("way", [fed, as_constant])
@pytest.mark.parametrize(("value", "dtype"), [([2**64 - 1, 1], "uint64"), ([[2**70], [1]], "float32")])
def test_python_integers_beyond_int64(way, value, dtype):
    assert way(value, dtype).tolist() == value


@pytest.mark.parametrize("way", [fed, as_constant])
@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        ([1, None], "float32", "numbers|cannot stand"),
        ("1.5", "float32", "numbers|cannot stand"),
        ([300], "int8", "300 .*out of"),
        ([2**63, -1], "int64", "out of range|too large"),
        ([np.ma.masked_less([1.0, 2.0], 2)], "float32", "masked"),
    ],
)
def test_no_value_is_made_up(way, value, dtype, message):
    with pytest.raises((TypeError, OverflowError), match=message):
        way(value, dtype)


def test_tensors_of_pytorch_that_dlpack_misses():
    torch = pytest.importorskip("torch")
    assert fed(torch.tensor([2j]).conj().imag, "float32") == -2
    halves = torch.tensor([1.5, -(2.0**100)], dtype=torch.bfloat16)
    assert fed(halves, "float32").tolist() == halves.tolist()
    assert torch.equal(torch.from_dlpack(ow.asarray(halves) * 2), halves * 2)
    with pytest.raises(ow.FeedError, match=r"cannot read this torch\.float8"):
        fed(torch.ones(1).to(torch.float8_e5m2), "float32")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_a_condition_has_no_say_in_the_dtype_of_numbers(dtype):
    condition = np.array([0, 2], dtype)
    found = ow.evaluate([ow.where(condition, -1, 300), ow.where(condition, np.int8([5, 6]), -1)])
    assert [(y.tolist(), y.dtype) for y in found] == [([300, -1], np.int64), ([-1, 6], np.int8)]


@pytest.mark.parametrize("value", [300, [-1]])
def test_a_number_that_is_written_into_an_array_must_fit(value):
    with pytest.raises(ValueError, match="is out of range for uint8"):
        ow.scatter_set(np.zeros(3, "uint8"), [0], value)


@pytest.mark.parametrize("shift", [-(2**63), 1 - 2**63, 2**63 - 1])
def test_index_arithmetic_does_not_wrap_on_the_way_to_a_small_result(shift):
    fed = ow.input("shift", (), "int64")
    assert (
        ow.evaluate(ow.roll(np.arange(7), fed), {fed: shift}).tolist()
        == np.roll(range(7), shift % 7).tolist()
    )


def test_feeds_are_a_dict():
    with pytest.raises(ow.FeedError, match="must be a dict"):
        ow.evaluate(ow.input("x", (1,)), [1])
