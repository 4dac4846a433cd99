"""Holds ops to their samples: `ow.check` and `opweave check`."""
