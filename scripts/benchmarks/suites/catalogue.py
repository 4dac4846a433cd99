"""The suites, with their engines and their workloads' standard sizes."""

from dataclasses import dataclass

from benchmarks.engines import IMPORTED, OLD_JAX, OURS
from benchmarks.sizes import Sizes
from benchmarks.suites import libraries, loops, ops, science
from benchmarks.suites.workload import Workload


@dataclass(frozen=True)
class Suite:
    engines: list[str]
    workloads: dict[str, Workload]

    @property
    def ours(self) -> str:
        """The engine that the peers are compared with."""
        return self.engines[0]

    @property
    def standard_sizes(self) -> Sizes:
        return {name: list(workload.sizes.values()) for name, workload in self.workloads.items()}


SUITES = {
    "loops": Suite(
        [OURS, IMPORTED, "jax", OLD_JAX],
        {
            "orbit": Workload(loops.orbit, {"bodies": 4, "steps": 10_000}),
            "kalman": Workload(loops.kalman, {"states": 4, "sensors": 2, "steps": 2000}),
            "hmm": Workload(loops.hmm, {"states": 16, "steps": 5000}),
            "cable": Workload(loops.cable, {"parts": 48, "steps": 4000}),
            "gru": Workload(loops.gru, {"steps": 500, "batch": 16, "features": 32, "units": 64}),
            "ensemble": Workload(loops.ensemble, {"count": 2000, "steps": 500}),
            "process": Workload(loops.process, {"points": 1000, "dimensions": 4}),
            "laplacian": Workload(loops.laplacian, {"points": 512, "dimensions": 10, "width": 64}),
            "spectral": Workload(loops.spectral, {"points": 512, "steps": 500}),
        },
    ),
    "science": Suite(
        [OURS, "jax", OLD_JAX, "eager", "compile"],
        {
            "forces": Workload(science.forces, {"particles": 1000}),
            "wave": Workload(science.wave, {"side": 256, "steps": 100}),
            "ode": Workload(science.ode, {"steps": 300}),
            "paths": Workload(science.paths, {"count": 50_000, "steps": 50}),
            "posterior": Workload(science.posterior, {"rows": 5000, "features": 20, "groups": 50}),
            "mixture": Workload(science.mixture, {"rows": 10_000, "features": 16, "components": 32}),
            "graph": Workload(science.graph, {"nodes": 20_000, "edges": 200_000, "width": 64}),
            "attention": Workload(science.attention, {"heads": 8, "tokens": 2048, "width": 64}),
            "mobile": Workload(science.mobile, {"batch": 16, "side": 56, "channels": 24}),
        },
    ),
    "ops": Suite(
        [OURS, "jax", OLD_JAX, "eager", "compile"],
        {
            "elementwise": Workload(ops.elementwise, {"rows": 1000, "columns": 1000}),
            "index_map": Workload(ops.index_map, {"batch": 8, "side": 32, "channels": 32}),
            "reduction": Workload(ops.reduction, {"rows": 4000, "columns": 256}),
            "contraction": Workload(ops.contraction, {"batch": 8, "time": 1000, "channels": 96, "taps": 9}),
            "general": Workload(ops.general, {"batch": 8, "steps": 1000, "channels": 96}),
        },
    ),
    "jax": Suite(
        [IMPORTED, "jax"],
        {
            "adaptive": Workload(libraries.adaptive, {"species": 2, "saves": 50}),
            "stiff": Workload(libraries.stiff, {"saves": 20}),
            "regression": Workload(libraries.regression, {"rows": 2000, "features": 10, "groups": 20}),
            "volatility": Workload(libraries.volatility, {"days": 1000}),
            "nuts": Workload(libraries.nuts, {"rows": 200, "features": 5, "groups": 8}),
            "equinox": Workload(libraries.equinox, {"batch": 128, "features": 16, "width": 64}),
            "flax": Workload(libraries.flax, {"batch": 8, "tokens": 32, "width": 64}),
            "optax": Workload(libraries.optax, {"batch": 64, "layers": 6, "width": 64}),
        },
    ),
}
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.workloads.items()}
