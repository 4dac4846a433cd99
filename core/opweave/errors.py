"""The exceptions that opweave raises, each a subclass of the built-in one that users would catch."""


class ShapeError(ValueError):
    """An op's arguments do not fit together."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range. It is an IndexError too, as in NumPy and the array API standard."""


class DeviceError(RuntimeError):
    """A device was asked for that this machine or this installation lacks."""


class FeedError(ValueError, TypeError):
    """A compiled function was called with a missing, surplus, misshapen or mistyped feed."""


class FileError(ValueError):
    """A file is damaged, of another kind, or does not fit what it is loaded into."""


class GradientError(LookupError):
    """A gradient was asked through an op that has no rule for it."""


class KernelError(TypeError):
    """An op's Python code could not be compiled."""


class NoValueError(TypeError):
    """Python asked for the value of a tensor that has none yet, or that must stay in the graph."""


class NotFiniteError(ArithmeticError):
    """A value failed a `FINITE` check, and the step has changed nothing. Users never see this."""


class PluginError(ImportError):
    """An installed plugin could not be loaded."""


class UnknownSizeError(TypeError):
    """Python code needed the value of a size that is only known once the graph is fed.

    Inside a shape rule, composite or gradient rule this is no failure: the code runs again then.
    """
