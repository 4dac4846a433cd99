"""`mpiexec -n N python -m benchmarks.ranks.worker MODEL`: rank 0 prints the median seconds of a step."""

import dataclasses
import statistics
import sys

import opweave as ow
from benchmarks import models, sizes
from benchmarks.engines.engine import Array
from benchmarks.engines.on_opweave import Opweave
from benchmarks.timing import call_times

_STEPS = 25  # a count, since all ranks must take equally many


class _Parallel(Opweave):
    def gradients(self, loss: Array, variables: list[ow.Variable]) -> list[Array]:
        return ow.mpi.mean_in_buckets(super().gradients(loss, variables))


if __name__ == "__main__":
    model = models.build(sys.argv[1], sizes.STANDARD[sys.argv[1]])
    shares = [ow.mpi.shard(array)[0] for array in model.batch]  # targets may have a row for each token
    step = _Parallel().training_step(dataclasses.replace(model, batch=shares))
    seconds = statistics.median(call_times(step, 0, _STEPS))
    if ow.mpi.rank() == 0:
        print(seconds)
