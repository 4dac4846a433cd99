"""`ow.mpi`: differentiable collectives, and training on several processes."""

from opweave_mpi.collectives import all_gather, all_reduce, broadcast, reduce_scatter
from opweave_mpi.training import DataParallel, mean_in_buckets, shard, synchronize
from opweave_mpi.world import RankError, rank, size

__all__ = [
    "DataParallel", "RankError", "all_gather", "all_reduce", "broadcast", "mean_in_buckets", "rank",
    "reduce_scatter", "shard", "size", "synchronize",
]  # fmt: skip
