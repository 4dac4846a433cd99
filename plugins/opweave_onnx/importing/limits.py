"""How much a file may ask of the loader, so that a small one cannot take much time or memory."""

MAX_FILE = 2**31 - 1  # bytes, which is protobuf's own limit
MAX_RANK = 32
MAX_NESTING = 32  # of function calls and subgraphs
MAX_VALUES = 4096  # elements of a tensor that decides a shape
MAX_ADDED_NODES = 100_000
MAX_STEPS = 100_000_000  # of a loop whose trip count is in the file, and which cannot stop earlier
MAX_ADDED_BYTES = 2**28
FREE_COPIES = 64  # of one initializer, for equal layers whose weights the exporter merged


class Budget:
    """The remaining allowance for nodes and arrays that the file does not hold one by one."""

    def __init__(self, node_bytes: int) -> None:
        # A branch may hold a whole model's weights, and is read a few times over.
        self.nodes, self.bytes = MAX_ADDED_NODES, MAX_ADDED_BYTES + 4 * node_bytes

    def check_nodes(self, count: int) -> None:
        if count > self.nodes:
            raise OverflowError(f"functions and unrolled loops may add at most {MAX_ADDED_NODES:,} nodes")

    def add_nodes(self, count: int) -> None:
        self.check_nodes(count)
        self.nodes -= count

    def add_bytes(self, count: int) -> None:
        if count > self.bytes:
            raise OverflowError(
                f"arrays that the file does not hold may take at most {MAX_ADDED_BYTES:,} bytes"
            )
        self.bytes -= count


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise OverflowError(f"a tensor may have at most {MAX_RANK} axes, not {rank}")


def check_steps(count: int) -> None:
    if count > MAX_STEPS:
        raise OverflowError(f"a loop with a fixed trip count may take at most {MAX_STEPS:,} steps")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise OverflowError(f"functions and subgraphs may nest at most {MAX_NESTING} deep, and not recurse")
