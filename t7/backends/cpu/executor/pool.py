"""Runs a list of jobs on all threads, in one call without the GIL.

Each thread starts on its own share of a job's tasks, then takes from the others' shares, so nobody
waits for a thread that is absent. (numba's prange aborts under threads or after a fork.)
"""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import INT, Address, Job, addresses_in, encode, round_up
from t7.backends.cpu.jit.intrinsics import (
    atomic_add,
    atomic_read,
    atomic_write,
    call_address,
    pause,
    read_record,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel
from t7.backends.cpu.jit.target import CACHE_LINE, FLOAT
from t7.runtime import storage
from t7.thread_count import get_num_threads

_SPINS_BEFORE_YIELDING = 200
_SPINS_BEFORE_SLEEPING = 3000  # a millisecond or two: enough to span the Python between two ops

# Byte offsets in a team's mailbox. From _AWAKE on, each worker has a flag.
_POSTED, _GENERATION, _INSIDE, _STOP, _AWAKE = (CACHE_LINE * line for line in range(5))


class _Header(NamedTuple):
    """The start of an encoded program. Its steps follow, and then their records."""

    steps: int
    shares: int  # into which each job's tasks are divided
    counters: int  # per step: one for the finished tasks, then one for each share
    scratch_size: int


class _Step(NamedTuple):
    function: int
    record: int  # offset from the program's start
    tasks: int
    first_task: int


_HEADER_SIZE, _STEP_SIZE = INT * len(_Header._fields), INT * len(_Step._fields)


@inlined
def _wait(spins: int, yield_core: int) -> int:
    if spins < _SPINS_BEFORE_YIELDING:
        pause()
    else:
        call_address(yield_core, ())
    return spins + 1


@inlined
def _work(program: int, memory: int, thread: int, yield_core: int) -> None:
    header = read_record(_Header, program)
    scratch = memory + header.counters + thread * header.scratch_size
    for position in range(header.steps):
        step = read_record(_Step, program + _HEADER_SIZE + position * _STEP_SIZE)
        finished = memory + position * (header.shares + 1) * CACHE_LINE
        done = 0
        for turn in range(header.shares):
            share = (thread + turn) % header.shares
            first = share * step.tasks // header.shares
            end = (share + 1) * step.tasks // header.shares
            while first < end:
                task = first + atomic_add(finished + (share + 1) * CACHE_LINE, 1)
                if task >= end:
                    break
                call_address(
                    step.function, (program + step.record, step.first_task + task, scratch)
                )
                done += 1
        atomic_add(finished, done)
        spins = 0
        while atomic_read(finished) < step.tasks:
            spins = _wait(spins, yield_core)


@kernel
def _lead(program: int, memory: int, mailbox: int, yield_core: int) -> None:
    """Run a program, with the help of the team whose mailbox is given, if any."""
    for counter in range(0, read_record(_Header, program).counters, CACHE_LINE):
        atomic_write(memory + counter, 0)
    if mailbox:
        atomic_write(mailbox + _POSTED + INT, memory)
        atomic_write(mailbox + _POSTED, program)
        atomic_add(mailbox + _GENERATION, 1)
    _work(program, memory, 0, yield_core)
    if mailbox:  # the program's memory may be freed only once every worker has left it
        atomic_write(mailbox + _POSTED, 0)
        spins = 0
        while atomic_read(mailbox + _INSIDE):
            spins = _wait(spins, yield_core)


@kernel
def _serve(mailbox: int, thread: int, yield_core: int) -> None:
    """Help with each program that is posted, until none has come for a while or the team stops."""
    seen, spins = -1, 0
    while spins < _SPINS_BEFORE_SLEEPING and not atomic_read(mailbox + _STOP):
        generation = atomic_read(mailbox + _GENERATION)
        if generation == seen:
            spins = _wait(spins, yield_core)
            continue
        seen, spins = generation, 0
        atomic_add(mailbox + _INSIDE, 1)
        program = atomic_read(mailbox + _POSTED)
        if program:
            _work(program, atomic_read(mailbox + _POSTED + INT), thread, yield_core)
        atomic_add(mailbox + _INSIDE, -1)
    atomic_write(mailbox + _AWAKE + thread * INT, 0)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_YIELD_CORE = _yield_function()


class _Team:
    """The worker threads. They help one caller at a time; any other works alone meanwhile."""

    def __init__(self, size: int) -> None:
        self.size, self.lead = size, _lead.callable()
        self.free = threading.Lock()
        words = buffers.empty([(_AWAKE + size * INT) // FLOAT]).view(np.int64)
        words.fill(0)
        self.mailbox, self._awake = words.ctypes.data, words[_AWAKE // INT :].data
        self._stop = words[_STOP // INT :].data
        self._alarms: dict[int, SimpleQueue[bool]] = {}
        self._threads: list[threading.Thread] = []

    def wake(self) -> None:
        for thread in range(1, self.size):
            if not self._awake[thread]:
                if thread not in self._alarms:
                    self._start(thread)
                self._awake[thread] = 1
                self._alarms[thread].put(True)

    def _start(self, thread: int) -> None:
        serve = _serve.callable()
        alarm = self._alarms[thread] = SimpleQueue()

        def live() -> None:
            while alarm.get():
                serve(self.mailbox, thread, _YIELD_CORE)

        self._threads.append(threading.Thread(target=live, name=f"t7-{thread}", daemon=True))
        self._threads[-1].start()

    def dismiss(self) -> None:
        self.free.acquire()  # for good
        self._stop[0] = 1  # on busy cores, the yields before a worker sleeps take seconds
        for alarm in self._alarms.values():
            alarm.put(False)
        for thread in self._threads:
            thread.join()


_teams: list[_Team] = []  # the current one, if any
_hiring = threading.Lock()
_local = threading.local()


def _team() -> _Team:
    size = get_num_threads()
    for team in _teams:
        if team.size == size:
            return team
    with _hiring:
        _dismiss()
        _teams.append(_Team(size))
        return _teams[0]


@atexit.register
def _dismiss() -> None:
    """At exit, a worker must not still be running code that is being unloaded."""
    while _teams:
        _teams.pop().dismiss()


def _forget_threads() -> None:
    global _hiring
    _teams.clear()
    _hiring = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _working_memory(size: int) -> int:
    """Counters and scratch, which belong to the calling thread."""
    if getattr(_local, "size", -1) < size:
        _local.memory = buffers.empty([size // FLOAT])
        _local.size, _local.address = size, _local.memory.ctypes.data
    return _local.address


class Program:
    """Jobs, encoded once, to be run in order as often as wanted."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs  # their records keep the arrays alive
        self._threads = get_num_threads() if any(job.tasks > 1 for job in jobs) else 1
        count = sum(job.rounds for job in jobs)
        counters = count * (self._threads + 1) * CACHE_LINE
        scratch_size = round_up(max(job.scratch for job in jobs), CACHE_LINE)
        self._memory_size = counters + self._threads * scratch_size
        header = encode(_Header(count, self._threads, counters, scratch_size))
        steps, records, self._offsets = [], [], [_HEADER_SIZE + count * _STEP_SIZE]
        for job in jobs:
            step = job.kernel.address, self._offsets[-1], job.tasks
            steps += [encode(_Step(*step, turn * job.tasks)) for turn in range(job.rounds)]
            records.append(encode(job.record))
            self._offsets.append(self._offsets[-1] + len(records[-1]))
        self.words = np.frombuffer(b"".join([header, *steps, *records]), np.int64)

    def addresses(self) -> Iterator[tuple[int, Address]]:
        """Each Address, after its position in `words`."""
        for job, offset in zip(self.jobs, self._offsets, strict=False):
            for position, address in addresses_in(job.record):
                yield offset // INT + position, address

    def __call__(self, moved: Address | None = None) -> None:
        """Run the jobs or, given a copy of `words` with other addresses, the same jobs on those."""
        program = moved or storage.address(self.words)
        team, memory = _team(), _working_memory(self._memory_size)
        if not (1 < team.size == self._threads and team.free.acquire(False)):
            team.lead(program, memory, 0, _YIELD_CORE)
            return
        try:
            team.wake()
            team.lead(program, memory, team.mailbox, _YIELD_CORE)
        finally:
            team.free.release()


def run(*jobs: Job) -> None:
    Program(jobs)()
