"""The records that Python fills in and the native runtime reads. Every field is one int64."""

from enum import IntEnum


class Header(IntEnum):
    """The first record of a tape."""

    PHASES = 0  # the address of the first Phase
    BEGIN = 1  # the phases to run now; from 0, the feeds are taken in first
    END = 2
    COMMITS = 3  # whether to swap the updated variables' buffers after them
    SLOTS = 4
    FEEDS = 5  # the address of one Feed for each argument
    FEED_COUNT = 6
    RESULT_SLOT = 7  # the first of the results' slots
    SLOT_SOURCES = 8  # the address of the SlotSources
    SLOT_SOURCE_COUNT = 9
    SCRATCH = 10  # the first thread's offset in the arena
    SCRATCH_STRIDE = 11
    CLOCKS = 12  # 0, or the address of a row of nanoseconds for each thread
    CLOCK_STRIDE = 13
    POOL = 14
    ARRAY_TYPE = 15
    STOPPABLE = 16  # whether Ctrl-C may leave it half done
    ARENA = 17  # the address of the ArenaState
    CACHED_PHASES = 18  # so many at the start leave their results in the arena for later calls
    RECIPE = 19  # the same number for all tapes whose cached phases are alike
    WATCHED = 20  # the address of the addresses of the versions of the variables that those phases read
    WATCHED_COUNT = 21
    CHANGED = 22  # likewise, of those that it updates
    CHANGED_COUNT = 23


class Slot(IntEnum):
    """The first of a tape's slots. Then come the addresses of its feeds, results and variables."""

    STATUS = 0
    ZERO = 1
    ARENA = 2
    POLLER = 3  # the thread that polls for Ctrl-C, or 0
    NEXT_POLL = 4  # in nanoseconds
    INTERRUPTED = 5
    ROOT = 6  # the address of the outermost tape's slots. A body's tape has only ZERO, ARENA and these two.
    INSTANCE = 7  # which task of a loop with independent steps this is a part of


class ArenaState(IntEnum):
    MEMORY = 0
    RECIPE = 1  # of the cached results that it holds, or 0
    VERSIONS = 2  # the sum of those of the variables that they were made from


class Feed(IntEnum):
    DTYPE = 0  # the address of its scalar type
    RANK = 1
    SHAPE = 2  # the address of the sizes
    SLOT = 3


class SlotSource(IntEnum):
    """Copies an address that may change between calls into a slot."""

    ADDRESS = 0
    SLOT = 1
    SWAPS = 2  # this is a variable's spare buffer, which becomes the word before it on success


class Phase(IntEnum):
    TASKS = 0
    TASK_COUNT = 1
    THREADED = 2
    CLOCK = 3
    COMMITS = 4  # it changes a variable in place, so nothing may stop it


class Task(IntEnum):
    CALLS = 0
    CALL_COUNT = 1
    LOW = 2
    HIGH = 3
    STEP = 4
    NUMBER = 5


class KernelCall(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    CLOCK = 2


LINE = 16  # words between things that different threads write


class Pool(IntEnum):
    THREADS = 0
    GUEST = 1  # the address of another pool, which takes this one's place, or 0
    PARALLEL = 2  # in such a pool, OpenMP's functions: `GOMP_parallel` ...
    THREAD_NUMBER = 3  # ... `omp_get_thread_num` ...
    TEAM_SIZE = 4  # ... and `omp_get_max_threads`
    MEMBER = 5  # the function that each thread of the team runs
    OWNED = LINE  # by the caller whose phase it runs; any other caller works alone meanwhile
    DONE = 2 * LINE  # tasks of that phase
    QUEUES = 3 * LINE  # a WorkerQueue for each thread, LINE words apart; the caller has the first


class WorkerQueue(IntEnum):
    TASKS = 0  # end << 32 | next: the tasks that nobody has claimed
    TAPE = 1
    PHASE = 2
    ASLEEP = 3
    LOCK = 4


class Status(IntEnum):
    DONE = 0
    FAULT = 1
    OTHER_FEEDS = 2
    INTERRUPTED = 3
