"""Why a question about a function has no answer."""


class NotFoundError(LookupError):
    """There is no such function, box, value or kernel."""


class RefusedError(RuntimeError):
    """It cannot be done with this function, or not yet."""


class LayoutError(RuntimeError):
    """Graphviz ran out of time, or failed."""
