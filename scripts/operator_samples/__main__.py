"""Run PyTorch's own operator samples through `torch.compile(backend="opweave")`, and compare with eager mode.

    PYTHONPATH=scripts python -m operator_samples --record verdicts.jsonl    # all; goes on where it stopped
    PYTHONPATH=scripts python -m operator_samples 'linalg.*' add --samples 4 --dtype float64

An operator passes if the results and gradients of all its samples are right and nothing is left to PyTorch.
Of random and uninitialised results, only shapes and dtypes are compared.
"""

import argparse
import collections
import dataclasses
import fnmatch
import json
import sys
from pathlib import Path

from operator_samples.cases import OPERATORS, Settings
from operator_samples.checking import STATUSES, Verdict, check
from operator_samples.workers import verdicts


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="patterns for the operators' names; by default all")
    parser.add_argument("--share", nargs=2, type=int, default=(0, 1), metavar=("K", "N"), help="of them")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, help="at most so many for each operator; by default all")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples")
    parser.add_argument("--no-gradients", dest="gradients", action="store_false")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--graph-breaks", dest="whole", action="store_false", help="allow them")
    parser.add_argument("--values", choices=["plain", "ties", "extremes"], default="plain")
    parser.add_argument("--importer", choices=["compile", "from_torch"], default="compile")
    parser.add_argument("--record", type=Path, help="a file of verdicts, whose operators are not run again")
    parser.add_argument("--again", nargs="+", choices=STATUSES, default=[], help="but those with this status")
    parser.add_argument("--passing", type=Path, help="a file for the names of the operators that pass")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one operator")
    return parser.parse_args()


def _recorded(path: Path | None, settings: Settings) -> dict[str, Verdict]:
    rows = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
    return {
        row["verdict"]["name"]: Verdict(**row["verdict"])
        for row in rows
        if row["settings"] == dataclasses.asdict(settings)
    }


def main() -> int:
    options = _options()
    settings = Settings(
        **{field.name: getattr(options, field.name) for field in dataclasses.fields(Settings)}
    )
    if unknown := [pattern for pattern in options.names if not fnmatch.filter(OPERATORS, pattern)]:
        sys.exit(f"op_db has no operator named {', '.join(unknown)}")
    names = list(dict.fromkeys(n for p in options.names or ["*"] for n in fnmatch.filter(OPERATORS, p)))
    names = names[options.share[0] :: options.share[1]]
    found = _recorded(options.record, settings)
    waiting = [name for name in names if name not in found or found[name].status in options.again]
    if waiting:
        check("exp", Settings(samples=1))  # so that the workers find the compilers imported
    for verdict in verdicts(waiting, settings, options.timeout):
        found[verdict.name] = verdict
        if options.record:
            with options.record.open("a") as record:
                row = {"settings": dataclasses.asdict(settings), "verdict": dataclasses.asdict(verdict)}
                print(json.dumps(row), file=record)
        if verdict.notes:
            print(f"{verdict.name}: {verdict.status}", *verdict.notes[:3], sep="\n    ", flush=True)
    chosen = [found[name] for name in names]
    if options.passing:
        options.passing.write_text("".join(sorted(f"{v.name}\n" for v in chosen if v.status == "passing")))
    counts = collections.Counter(verdict.status for verdict in chosen)
    print(", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]))
    print(f"{sum(v.samples for v in chosen)} samples in {sum(v.seconds for v in chosen):.0f} CPU-seconds")
    return 1 if counts["wrong"] or counts["failing"] else 0


if __name__ == "__main__":
    sys.exit(main())
