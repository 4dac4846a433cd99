"""The `opweave` command: a file for each sub-command that the core publishes."""
