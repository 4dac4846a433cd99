"""What sets a model that opweave cannot handle apart from a damaged one."""

import opweave as ow


class UnsupportedError(ow.PluginError, NotImplementedError):
    """A valid model or graph has an op, an option or a type that cannot be converted."""
