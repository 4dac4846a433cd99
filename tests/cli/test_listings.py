"""`opweave ops` and `opweave plugins`, beside sound and broken distributions."""

import re

import pytest

ACME = '''
    import opweave as ow

    @ow.elementwise
    def softsign(x):
        """Squashes x into [-1, 1], and is [bold] about it.

        Further detail.
        """
        return x / (1 + abs(x))
'''


@pytest.fixture(autouse=True)
def _distributions(install):
    install("acme-ops", "opweave.plugins", "acme = acme_ops", ACME)
    install("bad-ops", "opweave.plugins", "bad = bad_ops", "raise RuntimeError('no [/driver]')")


def test_ops_lists_built_in_and_installed_ops(opweave):
    result = opweave("ops")
    assert result.returncode == 0
    assert re.search(
        r"acme\.softsign +elementwise +Squashes x into \[-1, 1\], and is \[bold\] about it\. *\n",
        result.stdout,
    )
    assert re.search(r"math\.tanh +elementwise", result.stdout)
    assert "nn.conv2d" in result.stdout
    assert "'bad' from bad-ops 1.0 failed to load: RuntimeError: no [/driver]" in result.stderr


def test_ops_filters_by_name(opweave):
    assert re.findall(r"^ *(\w+\.\w+)", opweave("ops", "ACME.").stdout, re.MULTILINE) == ["acme.softsign"]
    result = opweave("ops", "nonesuch")
    assert result.returncode == 1
    assert "no installed op has 'nonesuch' in its name" in result.stderr


def test_letters_that_the_terminal_lacks_are_escaped(install, opweave):
    install("greek", "opweave.plugins", "greek = greek", ACME.replace("[bold]", r"\N{PLUS-MINUS SIGN}"))
    assert r"and is \xb1 about it" in opweave("ops", "greek", PYTHONIOENCODING="ascii").stdout


def test_plugins_reports_a_broken_one_and_goes_on(opweave):
    result = opweave("plugins")
    assert result.returncode == 0
    assert re.search(r"acme +plugin +acme-ops 1\.0 +ok, 1 op\b", result.stdout)
    assert re.findall(r"(\w+) +plugin +(\S+) 1\.0 +broken", result.stdout) == [("bad", "bad-ops")]
    assert re.search(r"train +plugin +opweave \S+ +ok", result.stdout)
    assert result.stderr == "error: 'bad' from bad-ops 1.0 failed to load: RuntimeError: no [/driver]\n"
    assert opweave("plugins", "--strict").returncode == 1


def test_plugins_shows_a_name_that_is_taken(install, opweave):
    install("rival", "opweave.plugins", "nn = a_rival", "")
    assert re.search(r"nn +plugin +rival 1\.0 +hidden by opweave", opweave("plugins").stdout)


def test_a_plugin_that_is_no_module_is_broken(install, opweave):
    install("odd", "opweave.plugins", "odd = odd_ops:VALUE", "VALUE = 3")
    assert (
        "'odd' from odd 1.0 failed to load: its entry point must name a module" in opweave("plugins").stderr
    )
