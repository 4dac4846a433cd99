"""What is raised, or warned of, where opweave cannot take over from PyTorch."""


class UnsupportedError(NotImplementedError):
    """opweave lacks an operator, an option or a dtype. Under `torch.compile`, PyTorch then runs that call."""


class FallbackWarning(UserWarning):
    """A part of a compiled program runs in PyTorch."""
