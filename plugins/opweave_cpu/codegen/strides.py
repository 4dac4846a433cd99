"""Loads and stores whose lanes lie a few elements apart, as whole vectors and shuffles.

That is several times faster than a gather instruction, but compiles the stride into the kernel.
"""

from __future__ import annotations

from collections.abc import Iterator

from opweave_cpu.llvm.code import Code, Value, split_type, vector

MAX_STRIDE = 12


def is_short(stride: int | None) -> bool:
    return type(stride) is int and stride not in (0, 1) and -1 <= stride <= MAX_STRIDE


def _chunks(
    code: Code, place: Value, type: str, stride: int, mask: Value | None
) -> Iterator[tuple[Value, Value, list[int | None]]]:
    """Yield each vector of memory: its address, its mask, and the lane that owns each of its elements."""
    lanes, element = split_type(type)
    for start in range(min(0, stride * (lanes - 1)), max(1, stride * (lanes - 1) + 1), lanes):
        owners = [(start + n) // stride if (start + n) % stride == 0 else None for n in range(lanes)]
        active = mask or code.constant(vector(lanes, "i1"), 1)
        used = active.shuffle(active.like(0), [lanes if lane is None else lane for lane in owners])
        yield code.element(place, element, start), used, owners


def load_strided(code: Code, type: str, place: Value, stride: int, mask: Value | None) -> Value:
    result = code.constant(type, 0)
    for address, used, owners in _chunks(code, place, type, stride, mask):
        lanes = len(owners)
        order = [lanes + owners.index(lane) if lane in owners else lane for lane in range(lanes)]
        result = result.shuffle(code.load(type, address, used), order)
    return result


def load_rows(code: Code, type: str, place: Value, width: int, mask: Value | None) -> list[Value]:
    """Return one row of `width` elements for each lane, as that many vectors."""
    lanes, _ = split_type(type)
    masks = [
        mask and mask.shuffle(mask, [(v * lanes + n) // width for n in range(lanes)]) for v in range(width)
    ]
    return [code.load(type, code.element(place, type, v), used) for v, used in enumerate(masks)]


def pick_column(rows: list[Value], column: int) -> Value:
    result, (lanes, _) = rows[0].like(0), split_type(rows[0].type)
    places = [divmod(lane * len(rows) + column, lanes) for lane in range(lanes)]
    for v, value in enumerate(rows):
        result = result.shuffle(
            value, [lanes + n if at == v else lane for lane, (at, n) in enumerate(places)]
        )
    return result


def store_strided(code: Code, value: Value, place: Value, stride: int, mask: Value | None) -> None:
    for address, used, owners in _chunks(code, place, value.type, stride, mask):
        code.store(value.shuffle(value, [lane or 0 for lane in owners]), address, used)
