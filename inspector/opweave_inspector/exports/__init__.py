"""Functions as files that need no server."""
