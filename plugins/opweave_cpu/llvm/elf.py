"""Two things that llvmlite cannot do with an object file. Both leave other formats than ELF alone."""

from __future__ import annotations

import numpy as np

_MAGIC = b"\x7fELF\x02"  # with 64-bit addresses
_HEADER = np.dtype({"names": ["table", "count"], "formats": ["u8", "u2"], "offsets": [40, 60]})
_SECTION = np.dtype(
    {
        "names": ["name", "type", "flags", "address", "offset", "size", "link", "info", "align", "step"],
        "formats": ["u4", "u4", "u8", "u8", "u8", "u8", "u4", "u4", "u8", "u8"],
    }
)
_SYMBOL = np.dtype({"names": ["name", "section"], "formats": ["u4", "u2"], "offsets": [0, 6], "itemsize": 24})
_SYMBOL_TABLE, _UNDEFINED = 2, 0
_WRITABLE, _LOADED, _EXECUTABLE = 1, 2, 4


def _sections(code: bytes | bytearray) -> np.ndarray:
    if not code.startswith(_MAGIC):
        return np.empty(0, _SECTION)
    (header,) = np.frombuffer(code, _HEADER, 1)
    return np.frombuffer(code, _SECTION, header["count"], header["table"])


def undefined_symbols(code: bytes) -> list[str]:
    """Return what an object needs, with the library calls that LLVM added and no IR shows."""
    sections, names = _sections(code), []
    for table in sections[sections["type"] == _SYMBOL_TABLE]:
        symbols = np.frombuffer(code, _SYMBOL, table["size"] // _SYMBOL.itemsize, table["offset"])[1:]
        starts = sections["offset"][table["link"]] + symbols["name"][symbols["section"] == _UNDEFINED]
        names += [code[start : code.index(0, start)].decode() for start in starts.tolist()]
    return names


def with_constants_as_code(code: bytes) -> bytes:
    """Return the same object, for which LLVM's loader maps only executable pages.

    Linux joins neighbouring mappings with equal permissions, and allows a process 65,530. Were each kernel's
    constants mapped as read-only data, the permissions would alternate, and no two would ever be joined.
    """
    edited = bytearray(code)
    flags = _sections(edited)["flags"]
    flags[flags & (_LOADED | _WRITABLE) == _LOADED] |= _EXECUTABLE
    return bytes(edited)
