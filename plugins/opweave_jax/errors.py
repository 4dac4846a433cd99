"""What sets a program that opweave cannot import apart from a faulty one."""

import opweave as ow


class UnsupportedError(ow.PluginError, NotImplementedError):
    """A valid JAX program has a primitive, a dtype or an option that cannot be converted."""
