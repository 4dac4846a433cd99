"""`scripts/benchmark overheads [MEASURE...]`."""

import argparse
from importlib.metadata import version

from benchmarks import markdown, options, sizes, targets
from benchmarks.engines import OURS
from benchmarks.overheads.measures import MEASURES


def main(arguments: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    measures = [
        MEASURES[name] for name in options.chosen(parser, "measure", given.measures, MEASURES) or MEASURES
    ]
    models = options.chosen(parser, "model", given.models.split(","), sizes.STANDARD)
    peers = dict.fromkeys(peer for measure in measures for peer in measure.peers)
    schedule = options.schedule(parser, given, [OURS, *peers], cold=False)

    limits = [limit for measure in measures for limit in measure.limits(schedule, models)]
    print(markdown.heading([f"{OURS} {version(OURS)}"], schedule.rounds), targets.table(limits), sep="\n\n")
    options.write_json(given, limits=limits)
    return 0 if all(limit.pairs for limit in limits) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark overheads",
        description="Hold the costs around a step to their targets. Exits with 1 if one cannot be measured.",
    )
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help=f"default: all of {', '.join(MEASURES)}")
    add("--models", default="mlp_mnist,cnn", metavar="A,B", help="for start and busy (default: %(default)s)")
    options.add_shared(parser, seconds=1.0)
    return parser
