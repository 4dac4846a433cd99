"""What opweave is held to."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks import markdown
from benchmarks.engines import OURS
from benchmarks.rounds import Rounds
from benchmarks.scores import faults

# How many times as fast as the best peer
SPEEDUPS = {
    "mlp_small": 6,
    "mlp_mnist": 2.2,
    "mlp_wide": 1,
    "cnn": 1.6,
    "resnet": 1.8,
    "wgan_gp": 2.2,
    "pinn": 4,
    "lstm": 3,
    "transformer": 2.7,
}
MEAN_SPEEDUP = 2.3
SUITE_SPEEDUPS: dict[str, dict[str, float]] = {
    "loops": {
        "orbit": 3.5,
        "kalman": 5,
        "hmm": 5,
        "cable": 5,
        "gru": 3,
        "ensemble": 15,
        "process": 3,
        "laplacian": 2,
        "spectral": 2,
    },
    "science": {
        "forces": 9,
        "wave": 5,
        "ode": 1.2,
        "paths": 12,
        "posterior": 3,
        "mixture": 6,
        "graph": 5,
        "attention": 2,
        "mobile": 3,
    },
    "ops": dict.fromkeys(["elementwise", "index_map", "reduction", "contraction", "general"], 1.5),
    "jax": dict.fromkeys(
        ["adaptive", "stiff", "regression", "volatility", "nuts", "equinox", "flax", "optax"], 1
    ),
}
SUITE_MEAN_SPEEDUPS = {"loops": 4, "science": 4, "ops": 1.5, "jax": 3}
PYTORCH_MEAN_SPEEDUP = 1.5  # of unchanged PyTorch models, forward and backward
EPOCH = 1.7  # of the cnn with layers and Adam, over PyTorch
NEW_SIZES_OVER_EAGER, NEW_SIZES_OVER_REPEATED = 1.5, 1.3  # a speed, and a time
RANKS = 1.5  # of two single-threaded ranks, over one
SHARE_OF_PEAK = 0.85  # a model that reaches it has met its target, whatever the peers do

# The most that opweave may take, as a multiple of what it is compared with
SWEEP_LINE = 1.25
IMPORTED_LOOP = 1.3
TRIVIAL_CALL = 0.5
COLD_START, WARM_START, RESNET_MEMORY = 0.5, 1, 0.7
NEW_BATCH, EVERY_LENGTH = 0.1, 3
BUSY_CORE, IDLE_CPU = 2.5, 0.01
LARGE_TABLE = 3
MANY_PLUGINS = 1.2
TEN_TIMES_THE_OPS = 15
CTRL_C = 1


@dataclass(frozen=True)
class Limit:
    """A figure of opweave's that may be at most `most` times another."""

    name: str
    unit: str
    most: float
    pairs: Sequence[tuple[float, float]]  # that figure and the other, by round; none after a fault

    @property
    def ratio(self) -> float:
        return statistics.median(ours / other for ours, other in self.pairs)


def of_starts(model: str, rounds: Rounds, *, cold: bool) -> Iterator[Limit]:
    """The limits on the first step, as far as `rounds` has the engines and the rounds for them."""
    firsts = {engine: [run.first_seconds for run in runs] for engine, runs in rounds.items()}
    faulty = faults(rounds)
    if cold and {OURS, "compile"} <= rounds.keys():
        pairs = [] if faulty else [(firsts[OURS][0], firsts["compile"][0])]
        yield Limit(f"{model}: first step with a cold cache, against torch.compile", "s", COLD_START, pairs)
    if {OURS, "jax"} <= rounds.keys() and (faulty or len(firsts[OURS]) > 1):
        pairs = [] if faulty else list(zip(firsts[OURS], firsts["jax"], strict=True))[1:]
        yield Limit(f"{model}: first step with a warm cache, against JAX", "s", WARM_START, pairs)


def of_memory(model: str, rounds: Rounds) -> Iterator[Limit]:
    """From the last round, which has a warm cache if it is not also the first."""
    if model == "resnet" and {OURS, "eager"} <= rounds.keys():
        peaks = {engine: runs[-1].peak_bytes / 2**20 for engine, runs in rounds.items() if runs}
        pairs = [] if faults(rounds) else [(peaks[OURS], peaks["eager"])]
        yield Limit(f"{model}: peak memory above idle, against PyTorch eager", "MiB", RESNET_MEMORY, pairs)


def table(limits: Sequence[Limit]) -> str:
    header = ["measure", OURS, "against", "ratio", "at most", "verdict"]
    return markdown.table(header, list(map(_row, limits)))


def _row(limit: Limit) -> list[str]:
    if not limit.pairs:
        return [limit.name, "", "", "", f"{limit.most:g}x", "failed"]
    medians = map(statistics.median, zip(*limit.pairs, strict=True))
    figures = [f"{markdown.figure(median)} {limit.unit}" for median in medians]
    verdict = markdown.verdict(limit.ratio <= limit.most)
    return [limit.name, *figures, f"{limit.ratio:.3f}x", f"{limit.most:g}x", verdict]
