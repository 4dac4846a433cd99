"""Runs a checkout of the array API standard's test suite, and prints the failures and the pass rate.

    git clone --recurse-submodules https://github.com/data-apis/array-api-tests ../array-api-tests
    .venv/bin/pip install -r ../array-api-tests/requirements.txt
    .venv/bin/python scripts/array_api_suite.py ../array-api-tests

Further arguments go to pytest, as in `array_api_tests/test_linalg.py -k solve`. The exit status is 0 if at
least 95% of the tests that ran have passed.
"""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

TARGET = 0.95


class Tally:
    """A pytest plugin that notes the outcome of each test."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        self.reasons: dict[str, str] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        from hypothesis import HealthCheck, Phase, settings  # noqa: PLC0415 (pytest must import it first)

        # Most examples compile a kernel. That counts as too slow, and would make shrinking take hours.
        options: Any = {"phases": [Phase.explicit, Phase.generate], "database": None}
        settings.register_profile(
            "opweave", settings(), suppress_health_check=[HealthCheck.too_slow], **options
        )
        settings.load_profile("opweave")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = report.outcome
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self.reasons[report.nodeid] = (crash.message if crash else report.longreprtext).partition("\n")[0]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.outcomes[report.nodeid], self.reasons[report.nodeid] = "failed", "cannot be collected"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--examples", type=int, default=5, help="for each test (default: 5)")
    options, rest = parser.parse_known_args()
    if not (options.checkout / "array-api" / "src").is_dir():
        parser.error(f"{options.checkout} is not a checkout of array-api-tests with its submodule")
    os.chdir(options.checkout)
    sys.path.insert(0, os.getcwd())
    os.environ["ARRAY_API_TESTS_MODULE"] = "opweave"
    tally = Tally()
    tests = [] if any(argument.startswith("array_api_tests") for argument in rest) else ["array_api_tests"]
    flags = "-q --tb=no -rN -p no:cacheprovider --disable-deadline --derandomize --disable-warnings"
    status = pytest.main(
        [*tests, *flags.split(), f"--max-examples={options.examples}", *rest], plugins=[tally]
    )
    for test, reason in tally.reasons.items():
        print(f"{test.removeprefix('array_api_tests/')}\n    {reason[:200]}")
    counts = Counter(tally.outcomes.values())
    ran = counts["passed"] + counts["failed"]
    rate = counts["passed"] / max(ran, 1)
    print(f"{counts['passed']} of {ran} passed ({rate:.1%}); {counts['skipped']} skipped")
    return int(rate < TARGET or status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED))


if __name__ == "__main__":
    sys.exit(main())
