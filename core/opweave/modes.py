"""Test modes, which make the compiler's faults show. `OPWEAVE_TEST_MODES` lists them, with commas between.

small     size thresholds shrink, so that small tensors take the paths meant for large ones
poison    memory is filled with NaN before each call, and the bytes around each result are checked after it
verify    the IR is verified after every pass
cpus=N    work is cut as for a machine with N CPUs
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Modes:
    small: bool = False
    poison: bool = False
    verify: bool = False
    cpus: int | None = None

    @staticmethod
    def parse(text: str) -> Modes:
        words = [word for word in text.split(",") if word]
        for word in words:
            if not re.fullmatch(r"small|poison|verify|cpus=[1-9]\d{0,3}", word):
                raise ValueError(f"OPWEAVE_TEST_MODES takes small, poison, verify and cpus=N, not {word!r}")
        cpus = [int(word.removeprefix("cpus=")) for word in words if word.startswith("cpus=")]
        return Modes("small" in words, "poison" in words, "verify" in words, cpus[-1] if cpus else None)


MODES = Modes.parse(os.environ.get("OPWEAVE_TEST_MODES", ""))


def threshold(usual: int, *, small: int) -> int:
    """A size at which the compiler changes its method. Results must be right for any value of it."""
    return small if MODES.small else usual
