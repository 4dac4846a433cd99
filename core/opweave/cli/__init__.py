"""The `opweave` command: a file for each sub-command, and as `ow.cli` what a plugin's commands share."""

from opweave.cli.options import FunctionOption, InputsOption, as_command
from opweave.cli.terminal import fail
from opweave.cli.wording import counted, duration, summary_of

__all__ = ["FunctionOption", "InputsOption", "as_command", "counted", "duration", "fail", "summary_of"]
