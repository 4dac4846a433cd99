"""`scripts/benchmark sweep [FILTER...]`."""

import argparse
from pathlib import Path

from benchmarks import options
from benchmarks.engines import OURS
from benchmarks.scores import faults
from benchmarks.sweep import cases
from benchmarks.sweep.engines import ENGINES
from benchmarks.sweep.report import report
from benchmarks.sweep.rounds import earlier_peers, run_rounds


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if idle := [one for one in given.filters if not cases.matching([one])]:
        parser.error(f"no line matches {idle[0]!r}; --list shows them all")
    lines = cases.matching(given.filters)
    if given.list:
        print("\n".join(lines))
        return 0
    engines = (
        [OURS] if given.peers_from else options.chosen(parser, "engine", given.engines.split(","), ENGINES)
    )
    schedule = options.schedule(parser, given, engines, cold=False)
    try:
        peers = earlier_peers(given.peers_from, schedule.rounds) if given.peers_from else {}
    except (OSError, ValueError) as error:
        parser.error(f"--peers-from: {error}")

    results = {line: runs | peers.get(line, {}) for line, runs in run_rounds(schedule, lines).items()}
    print(report(results, schedule.rounds, given.peers_from))
    options.write_json(given, lines=results, peers_from=given.peers_from and str(given.peers_from))
    return 1 if any(map(faults, results.values())) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark sweep",
        description="Time single ops against the best peer. Exits with 1 if one fails or results differ.",
    )
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help="words that a line must have, such as 'conv backward'")
    add("--list", action="store_true", help="only name the lines")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--engines", default=",".join(ENGINES), metavar="A,B", help="default: %(default)s")
    add("--peers-from", type=Path, metavar="FILE", help=f"time {OURS} alone, against an earlier --json")
    options.add_shared(parser, seconds=0.08)
    return parser
