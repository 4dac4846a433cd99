"""Sub-commands that packages publish."""

import re
from importlib.metadata import version

import pytest

GREET = '''
    from typing import Annotated
    import typer

    def greet(who: str, args: Annotated[list[str] | None, typer.Argument()] = None, times: int = 1) -> None:
        """Say hello."""
        print(who * times, args)
'''


def test_help_lists_every_command(install, opweave):
    install("greeter", "opweave.commands", "greet = greeter:greet", GREET)
    listed = re.findall(r"^\W (\w+)  +\w", opweave("--help").stdout, re.MULTILINE)
    assert {"demo", "greet", "inspect", "ops", "plugins", "run"} <= set(listed)


def test_a_published_command_gets_its_options_and_passes_others_on(install, opweave):
    install("greeter", "opweave.commands", "greet = greeter:greet", GREET)
    assert opweave("greet", "ab", "--loud", "--times", "2").stdout == "abab ['--loud']\n"


@pytest.mark.parametrize(
    ("source", "reason"),
    [("raise OSError('[/gone]')", "failed to load: OSError: [/gone]"), ("command = 3", "is not a command")],
)
def test_a_broken_command_spoils_only_itself(source, reason, install, opweave):
    install("bad-tool", "opweave.commands", "bad = bad_tool:command", source)
    listing, result = opweave("--help"), opweave("bad", "--option", "value")
    assert (listing.returncode, result.returncode) == (0, 1)
    assert f"'bad' from bad-tool 1.0 {reason}" in listing.stdout
    assert f"'bad' from bad-tool 1.0 {reason}" in result.stderr


def test_neither_of_two_rivals_gets_a_command(install, opweave):
    for distribution in ("one", "two"):
        install(distribution, "opweave.commands", f"greet = {distribution}:greet", GREET)
    assert opweave("greet", "ab").stderr == "error: 'greet' from one 1.0 has a name that two 1.0 has too\n"


def test_a_refusal_by_the_system_is_one_line(install, opweave):
    install("reader", "opweave.commands", "read = reader:read", "def read(path: str): open(path)")
    result = opweave("read", "absent")
    assert (result.returncode, result.stderr) == (1, "error: absent: No such file or directory\n")


def test_a_mistyped_command_gets_a_suggestion(opweave):
    result = opweave("plugin")
    assert result.returncode == 2
    assert "Did you mean 'plugins'" in result.stderr


def test_version(opweave):
    assert opweave("--version").stdout == f"opweave {version('opweave')}\n"


def test_listing_ops_imports_no_server_and_no_compiler(python):
    source = """
import atexit, sys
from opweave.cli.main import main
heavy = {"fastapi", "numba", "opweave_inspector"}
atexit.register(lambda: print("imported:", *heavy & set(sys.modules)))
main()
"""
    assert python("-c", source, "ops").stdout.endswith("imported:\n")
