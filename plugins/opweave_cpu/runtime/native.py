"""The native code that runs a tape, and that its workers wait in. It needs no GIL and allocates nothing.

Each thread has a queue of neighbouring tasks, so that it meets the same rows in every phase. It takes
from the front of its own and then from the back of the others'. A worker that is slow to come is never
waited for: the caller does its share.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from opweave_cpu.llvm import machine
from opweave_cpu.llvm.code import Code, Local, Value
from opweave_cpu.runtime import interrupts, records
from opweave_cpu.runtime.records import (
    LINE,
    ArenaState,
    Feed,
    Header,
    KernelCall,
    Phase,
    Pool,
    Slot,
    Status,
    Task,
    WorkerQueue,
)
from opweave_cpu.target import target

_AWAKE_NS = 1_000_000  # that an idle worker spins before it sleeps
_SPINS_PER_YIELD = 64
# Words into a NumPy array object, as its stable C layout has them, and into a tuple.
_HEADER = object.__basicsize__ // 8
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + word for word in (-1, 0, 1, 2, 5, 6))
_SCALAR_TYPE, _LETTERS = _HEADER, _HEADER + 1  # of a dtype; the third letter is its byte order
_CONTIGUOUS_AND_ALIGNED = 0x101
_LENGTH, _ITEMS = _HEADER, tuple.__basicsize__ // 8


class _Runtime(Code):
    def field(self, record: Value, field: int | Value) -> Value:
        return self.pointer(self.word(record, field))

    def row(self, table: Value, kind: Any, number: Value) -> Value:
        return self.element(table, "i64", number * len(kind))

    def queue(self, pool: Value, thread: Value) -> Value:
        return self.element(pool, "i64", thread * LINE + Pool.QUEUES.value)

    def timed(self, tape: Value, thread: Value, clock: Callable[[], Value], body: Callable[[], Any]) -> None:
        clocks, started = self.word(tape, Header.CLOCKS), Local(self.integer(0))
        with self.when(clocks.differs(0), rare=True):
            started.set(self.now())
        body()
        with self.when(clocks.differs(0), rare=True):
            place = thread * self.word(tape, Header.CLOCK_STRIDE) + clock()
            self.set_word(
                self.pointer(clocks),
                place,
                self.word(self.pointer(clocks), place) + self.now() - started.get(),
            )

    def relax(self, spins: Local) -> Value:
        """Emit one turn of a wait. Now and then it yields, in case the awaited thread needs this CPU."""
        spins.set(spins.get() + 1)
        due = (spins.get() % _SPINS_PER_YIELD).equals(0)
        with self.when(due):
            self.call("i32", "sched_yield")
        if target().x86:
            self.call("void", "llvm.x86.sse2.pause")
        return due

    def run_task(self, tape: Value, phase: Value, number: Value, thread: Value) -> None:
        task, slots = self.row(self.field(phase, Phase.TASKS), Task, number), self.field(tape, Header.SLOTS)
        scratch = (
            self.word(slots, Slot.ARENA)
            + self.word(tape, Header.SCRATCH)
            + thread * self.word(tape, Header.SCRATCH_STRIDE)
        )
        start, stop, step = (self.word(task, field) for field in (Task.LOW, Task.HIGH, Task.STEP))
        with (
            self.loop(start, stop, step) as low,
            self.loop(0, self.word(task, Task.CALL_COUNT)) as position,
            self.when(~interrupts.happened(self, slots)),  # a kernel that it cut short has left rubbish
        ):
            call = self.row(self.field(task, Task.CALLS), KernelCall, position)
            stretch = (
                low,
                (low + step).minimum(stop),
                self.word(task, Task.NUMBER),
                low.equals(start).convert("zext", "i64"),
            )
            arguments = self.field(call, KernelCall.ARGUMENTS), slots, scratch, *stretch
            function = self.field(call, KernelCall.FUNCTION)
            self.timed(
                tape,
                thread,
                lambda: self.word(call, KernelCall.CLOCK),
                lambda: self.call("void", function, *arguments),
            )
            with self.when(self.word(tape, Header.STOPPABLE).differs(0)):
                interrupts.poll(self, slots)

    def take_tasks(self, pool: Value, thread: Value) -> None:
        """Run tasks until no queue has any. A claimed task keeps its tape alive: the caller waits for it."""
        threads, done = self.word(pool, Pool.THREADS), Local(self.integer(0))
        with self.loop(0, threads) as distance:
            queue, own = self.queue(pool, (thread + distance) % threads), distance.equals(0)
            with self.repeat() as empty:
                tasks = self.atomic_load(queue, WorkerQueue.TASKS)
                front, end = tasks & 0xFFFFFFFF, tasks >> 32
                with self.when(front >= end):
                    self.jump(empty)
                rest = own.select(tasks + 1, tasks - (1 << 32))
                swap = self.emit("{i64, i1}", f"cmpxchg {queue}, {tasks}, {rest} acq_rel acquire")
                with self.when(self.emit("i1", f"extractvalue {swap}, 1")):
                    self.run_task(
                        self.field(queue, WorkerQueue.TAPE),
                        self.field(queue, WorkerQueue.PHASE),
                        own.select(front, end - 1),
                        thread,
                    )
                    done.set(done.get() + 1)
        with self.when(done.get() > 0):
            self.atomic("add", pool, Pool.DONE, done.get())

    def hand_out(self, pool: Value, tape: Value, phase: Value, threads: Value) -> None:
        count = self.word(phase, Phase.TASK_COUNT)
        self.atomic_store(pool, Pool.DONE, 0)
        with self.loop(0, threads) as countdown:
            thread = threads - 1 - countdown
            queue = self.queue(pool, thread)
            front, end = ((count * t + threads - 1) // threads for t in (thread, thread + 1))
            self.set_word(queue, WorkerQueue.TAPE, tape.convert("ptrtoint", "i64"))
            self.set_word(queue, WorkerQueue.PHASE, phase.convert("ptrtoint", "i64"))
            self.atomic_store(queue, WorkerQueue.TASKS, end << 32 | front)
            with self.when((front < end) & self.atomic_load(queue, WorkerQueue.ASLEEP).differs(0), rare=True):
                self.atomic_store(queue, WorkerQueue.ASLEEP, 0)
                self.call("void", "PyThread_release_lock", self.field(queue, WorkerQueue.LOCK))

    def wait_for_tasks(self, pool: Value, tape: Value, phase: Value) -> None:
        spins, count = Local(self.integer(0)), self.word(phase, Phase.TASK_COUNT)
        with self.repeat() as finished:
            with self.when(self.atomic_load(pool, Pool.DONE).equals(count)):
                self.jump(finished)
            with self.when(self.relax(spins)):
                interrupts.poll(self, self.field(tape, Header.SLOTS))

    def share_phase(self, tape: Value, phase: Value, alone: Local) -> None:
        """Share the tasks with our workers, or with an OpenMP team if one stands in for them."""
        own = self.word(tape, Header.POOL)
        guest = self.atomic_load(self.pointer(own), Pool.GUEST)
        pool = self.pointer(guest.differs(0).select(guest, own))
        threads = Local(self.word(pool, Pool.THREADS))
        with self.when(guest.differs(0)):
            team = self.call("i32", self.field(pool, Pool.TEAM_SIZE)).convert("sext", "i64")
            threads.set(threads.get().minimum(team))
        with self.when(threads.get() > 1), self.when(self.atomic("xchg", pool, Pool.OWNED, 1).equals(0)):
            self.hand_out(pool, tape, phase, threads.get())
            with self.when(guest.differs(0)):
                default = self.constant("i32", 0)  # a smaller team would end threads that its owner needs
                member = self.field(pool, Pool.MEMBER)
                self.call("void", self.field(pool, Pool.PARALLEL), member, pool, default, default)
            with self.when(guest.equals(0)):
                self.take_tasks(pool, self.integer(0))
                self.wait_for_tasks(pool, tape, phase)
            self.atomic_store(pool, Pool.OWNED, 0)
            alone.set(0)

    def run_phase(self, tape: Value, phase: Value) -> None:
        alone = Local(self.constant("i1", 1))
        with self.when(self.word(phase, Phase.THREADED).differs(0)):
            self.share_phase(tape, phase, alone)
        with self.when(alone.get()), self.loop(0, self.word(phase, Phase.TASK_COUNT)) as number:
            self.run_task(tape, phase, number, self.integer(0))

    def take_in(self, tape: Value, feeds: Value, results: Value) -> None:
        """Fill the slots, or leave if a feed is not exactly the kind of array that this tape was made for."""
        slots = self.field(tape, Header.SLOTS)

        def expect(found: Value, wanted: Any) -> None:
            with self.when(found.differs(wanted), rare=True):
                self.leave(Status.OTHER_FEEDS)

        expect(self.word(feeds, _LENGTH), self.word(tape, Header.FEED_COUNT))
        with self.loop(0, self.word(feeds, _LENGTH)) as number:
            array, feed = (
                self.field(feeds, number + _ITEMS),
                self.row(self.field(tape, Header.FEEDS), Feed, number),
            )
            expect(self.word(array, _TYPE), self.word(tape, Header.ARRAY_TYPE))
            dtype = self.field(array, _DTYPE)
            expect(self.word(dtype, _SCALAR_TYPE), self.word(feed, Feed.DTYPE))
            expect((self.word(dtype, _LETTERS) >> 16 & 0xFF).equals(ord(">")), 0)
            expect(self.word(array, _RANK) & 0xFFFFFFFF, self.word(feed, Feed.RANK))
            expect(self.word(array, _FLAGS) & _CONTIGUOUS_AND_ALIGNED, _CONTIGUOUS_AND_ALIGNED)
            with self.loop(0, self.word(feed, Feed.RANK)) as axis:
                expect(
                    self.word(self.field(array, _SHAPE), axis), self.word(self.field(feed, Feed.SHAPE), axis)
                )
            self.set_word(slots, self.word(feed, Feed.SLOT), self.word(array, _DATA))
        with self.loop(0, self.word(results, _LENGTH)) as number:
            self.set_word(
                slots,
                self.word(tape, Header.RESULT_SLOT) + number,
                self.word(self.field(results, number + _ITEMS), _DATA),
            )
        with self.loop(0, self.word(tape, Header.SLOT_SOURCE_COUNT)) as number:
            source = self.row(self.field(tape, Header.SLOT_SOURCES), records.SlotSource, number)
            self.set_word(
                slots,
                self.word(source, records.SlotSource.SLOT),
                self.word(self.field(source, records.SlotSource.ADDRESS), 0),
            )

    def choose_poller(self, tape: Value, phase: Value, caller: Value) -> None:
        slots, poller = (
            self.field(tape, Header.SLOTS),
            self.word(phase, Phase.COMMITS).equals(0).select(caller, 0),
        )
        with self.when(
            self.word(slots, Slot.POLLER).differs(poller), rare=True
        ):  # the workers share the line
            self.set_word(slots, Slot.POLLER, poller)

    def watched_versions(self, tape: Value) -> Value:
        """Return the sum of the versions. None ever falls, so the sum changes with any of them."""
        total = Local(self.integer(0))
        with self.loop(0, self.word(tape, Header.WATCHED_COUNT)) as number:
            total.set(total.get() + self.word(self.field(self.field(tape, Header.WATCHED), number), 0))
        return total.get()

    def first_phase(self, tape: Value) -> Value:
        """Return the first phase to run, skipping cached ones whose variables have not changed."""
        arena, first = self.field(tape, Header.ARENA), Local(self.word(tape, Header.CACHED_PHASES))
        versions = self.watched_versions(tape)
        with self.when(
            self.word(arena, ArenaState.RECIPE).differs(self.word(tape, Header.RECIPE))
            | self.word(arena, ArenaState.VERSIONS).differs(versions)
        ):
            self.set_word(arena, ArenaState.RECIPE, 0)
            self.set_word(arena, ArenaState.VERSIONS, versions)
            first.set(0)
        return first.get()

    def commit(self, tape: Value) -> None:
        with self.loop(0, self.word(tape, Header.CHANGED_COUNT)) as number:
            version = self.field(self.field(tape, Header.CHANGED), number)
            self.set_word(version, 0, self.word(version, 0) + 1)
        with self.loop(0, self.word(tape, Header.SLOT_SOURCE_COUNT)) as number:
            source = self.row(self.field(tape, Header.SLOT_SOURCES), records.SlotSource, number)
            with self.when(self.word(source, records.SlotSource.SWAPS).differs(0)):
                spare = self.field(source, records.SlotSource.ADDRESS)
                old, new = self.word(spare, -1), self.word(spare, 0)
                self.set_word(spare, -1, new)
                self.set_word(spare, 0, old)


@functools.cache
def run_tape() -> Callable[[int, tuple[Any, ...], tuple[Any, ...]], int]:
    """Return `run(address of a Header, feeds, results)`, which gives a Status."""
    code = _Runtime("i64", {"tape": "ptr", "feeds": "ptr", "results": "ptr"})
    tape, feeds, results = code.arguments.values()
    slots, first = code.field(tape, Header.SLOTS), Local(code.word(tape, Header.BEGIN))
    caller = code.word(tape, Header.STOPPABLE).differs(0).select(interrupts.this_thread(code), 0)
    with code.when(first.get().equals(0)):
        code.take_in(tape, feeds, results)
        first.set(code.first_phase(tape))
    with code.loop(first.get(), code.word(tape, Header.END)) as number:
        phase = code.row(code.field(tape, Header.PHASES), Phase, number)
        code.choose_poller(tape, phase, caller)
        code.timed(
            tape, code.integer(0), lambda: code.word(phase, Phase.CLOCK), lambda: code.run_phase(tape, phase)
        )
        with code.when(interrupts.happened(code, slots), rare=True):
            code.leave(Status.INTERRUPTED)
        with code.when(code.word(slots, Slot.STATUS).differs(0), rare=True):
            code.leave(Status.FAULT)
        with code.when((number + 1).equals(code.word(tape, Header.CACHED_PHASES)), rare=True):
            code.set_word(code.field(tape, Header.ARENA), ArenaState.RECIPE, code.word(tape, Header.RECIPE))
    with code.when(code.word(tape, Header.COMMITS).differs(0)):
        code.commit(tape)
    code.leave(Status.DONE)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    return prototype(machine.address_of(code.sources()))


@functools.cache
def body_runner_address() -> int:
    """Return the address of `run(Header)` for the tape of a loop's or a branch's body."""
    code = _Runtime("void", {"tape": "ptr"})
    tape = code.arguments["tape"]
    root = interrupts.root(code, code.field(tape, Header.SLOTS))
    with code.loop(0, code.word(tape, Header.END)) as number:
        code.run_phase(tape, code.row(code.field(tape, Header.PHASES), Phase, number))
        with code.when(interrupts.stopped(code, root), rare=True):
            code.leave()
    return machine.address_of(code.sources())


@functools.cache
def team_member_address() -> int:
    """Return the address of `work(Pool)`, which each thread of an OpenMP team runs for a phase."""
    code = _Runtime("void", {"pool": "ptr"})
    pool = code.arguments["pool"]
    thread = code.call("i32", code.field(pool, Pool.THREAD_NUMBER)).convert("sext", "i64")
    with code.when(thread < code.word(pool, Pool.THREADS)):  # only these have scratch memory
        code.take_tasks(pool, thread)
    with code.when(thread.equals(0)):  # in OpenMP's own barrier it could not poll for Ctrl-C
        queue = code.queue(pool, thread)
        code.wait_for_tasks(pool, code.field(queue, WorkerQueue.TAPE), code.field(queue, WorkerQueue.PHASE))
    return machine.address_of(code.sources())


@functools.cache
def serve() -> Callable[[int, int], None]:
    """Return `serve(address of the Pool, thread)`, which never returns."""
    code = _Runtime("void", {"pool": "ptr", "thread": "i64"})
    pool, thread = code.arguments.values()
    queue, spins, since = code.queue(pool, thread), Local(code.integer(0)), Local(code.integer(0))
    with code.repeat():
        tasks = code.atomic_load(queue, WorkerQueue.TASKS)
        with code.when((tasks & 0xFFFFFFFF) < (tasks >> 32)):
            code.take_tasks(pool, thread)
            spins.set(0)
        with code.when(code.relax(spins)):
            now = code.now()
            since.set(spins.get().equals(_SPINS_PER_YIELD).select(now, since.get()))
            with code.when(now - since.get() > _AWAKE_NS):
                code.atomic_store(queue, WorkerQueue.ASLEEP, 1)
                code.call(
                    "i32",
                    "PyThread_acquire_lock",
                    code.field(queue, WorkerQueue.LOCK),
                    code.constant("i32", 1),
                )
                spins.set(0)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(machine.address_of(code.sources()))
