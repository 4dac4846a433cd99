"""What is raised, or warned of, where opweave cannot take over from PyTorch."""

from typing import Any


class UnsupportedError(NotImplementedError):
    """opweave lacks an operator, an option or a dtype. Under `torch.compile`, PyTorch then runs that call."""

    origin: Any = None  # the user's line, where the message does not give it


class WholeGraphError(UnsupportedError):
    """A call cannot run apart from the rest of its graph, so PyTorch has to run all of that."""


class FallbackWarning(UserWarning):
    """A part of a compiled program runs in PyTorch."""
