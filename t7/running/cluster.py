"""Jobs on a Dask cluster. Files travel with them, so the workers need no shared disk."""

import itertools
import logging
import tempfile
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import ClosedClientError

from t7.errors import T7Error
from t7.files import reading, write_bytes
from t7.limits import require_memory
from t7.running.jobs import Job, JobReport, Wishes, run_jobs
from t7.running.stages import Stages
from t7.text import printable

_PARCEL_JOBS, _PARCEL_BYTES = 32, 2**18
_PARCELS_PER_THREAD = 3
_CONNECT_SECONDS = 15

Work = Callable[[list[Any]], Iterable[Any]]
"""Gives an answer, or a T7Error, for each job. A job is a NamedTuple with an `input`.

The client may run another system, so neither the work nor an answer may hold a Path.
"""


class _File(NamedTuple):
    """In place of a Path, which only its own system can unpickle."""

    name: str
    suffix: str
    content: bytes | None
    """None for a file that the job writes."""


class Packed(NamedTuple):
    job: Any
    """With a `_File` for each Path."""

    error: T7Error | None = None


class Installed(WorkerPlugin):
    """Dask gives a plugin to each worker once, also to one that joins or restarts later."""

    def __init__(self, work: Work) -> None:
        self.name, self.work = f"t7-{uuid.uuid4().hex}", work


def run_on_cluster(
    address: str, stages: Stages, jobs: Sequence[Job], wishes: Wishes
) -> Iterator[JobReport]:
    """As `run_jobs`."""
    work = partial(_run_and_read_back, stages, wishes)
    answers = map_on_cluster(address, work, jobs, ["input", "group"], "--skip-existing continues")
    return (_written(job, answer) for answer, job in zip(answers, jobs, strict=True))


def _run_and_read_back(stages: Stages, wishes: Wishes, jobs: list[Job]) -> Iterator[Any]:
    for report in run_jobs(stages, jobs, wishes):
        if report.error:
            yield T7Error(*report.error.split("\n"))
        else:
            output = report.job.output
            yield report._replace(job=Job(None, None)), output and _file(output, is_read=True)


def _written(job: Job, answer: tuple[JobReport, _File | None] | T7Error) -> JobReport:
    if isinstance(answer, T7Error):
        return JobReport(job, error=str(answer))
    report, file = answer
    if job.output and file:
        output = job.output.with_suffix(file.suffix)
        job = job._replace(output=output)
        try:
            write_bytes(output, file.content or b"")
        except T7Error as error:
            return JobReport(job, error=str(error))
    return report._replace(job=job)


def map_on_cluster(
    address: str, work: Work, jobs: Sequence[Any], read: Collection[str], way_to_go_on: str
) -> Iterator[Any]:
    """`work(jobs)`, where `read` names the fields whose files the workers need.

    Dask runs a lost worker's parcels again on another.
    """
    with _connected(address) as client:
        plugin = Installed(work)
        try:
            _install(client, plugin)
            if not client.nthreads():
                logging.getLogger("t7").warning("t7: waiting for a worker to join %r", address)
            yield from _answers(client, plugin.name, jobs, read)
        except (OSError, CancelledError, ClosedClientError) as error:
            raise T7Error(f"lost the scheduler at {address}; {way_to_go_on}") from error
        finally:
            if client.status == "running":
                with suppress(OSError, KeyError, ValueError):  # A failure above says more.
                    client.unregister_worker_plugin(plugin.name)


def _connected(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise T7Error(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _install(client: Client, plugin: Installed) -> None:
    try:
        client.register_plugin(plugin)
    except ImportError as error:
        raise T7Error(f"the scheduler and every worker need this version of t7: {error}") from error


def _answers(
    client: Client, plugin: str, jobs: Sequence[Any], read: Collection[str]
) -> Iterator[Any]:
    threads = _thread_count(client)
    most_jobs = min(max(len(jobs) // (threads * _PARCELS_PER_THREAD), 1), _PARCEL_JOBS)
    waiting: deque[tuple[list[Packed], Any]] = deque()

    def submit(parcel: list[Packed]) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(_work, plugin, _Opaque(parcel), pure=False)

    def collect(parcel: list[Packed], future: Any) -> Iterator[Any]:
        try:
            answers = future.result()
        except KilledWorker:
            if len(parcel) == 1:
                yield T7Error(f"{parcel[0].job.input.name}: every worker that tried it died")
            for packed in parcel if len(parcel) > 1 else ():
                yield from collect([packed], submit([packed]))
        else:
            yield from answers

    for parcel in _parcels((_packed(job, read) for job in jobs), most_jobs):
        waiting.append((parcel, submit(parcel)))
        while waiting and (len(waiting) > threads * _PARCELS_PER_THREAD or waiting[0][1].done()):
            yield from collect(*waiting.popleft())
            threads = _thread_count(client)  # A cluster may grow.
    while waiting:
        yield from collect(*waiting.popleft())


def _thread_count(client: Client) -> int:
    return max(sum(client.nthreads().values()), 1)


class _Opaque:
    """Dask looks inside lists and tuples for tasks, and rebuilds them."""

    def __init__(self, parcel: list[Packed]) -> None:
        self.parcel = parcel


def _parcels(jobs: Iterable[Packed], most_jobs: int) -> Iterator[list[Packed]]:
    parcel: list[Packed] = []
    for job in jobs:
        parcel.append(job)
        size = sum(len(file.content or b"") for packed in parcel for file in _files_of(packed.job))
        if len(parcel) == most_jobs or size >= _PARCEL_BYTES:
            yield parcel
            parcel = []
    if parcel:
        yield parcel


def _changed(job: Any, change: Callable[[str, Any], Any]) -> Any:
    """The job with `change(field, file)` for each file. A field may be a tuple of them."""

    def changed(field: str, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(changed(field, item) for item in value)
        return change(field, value) if isinstance(value, Path | _File) else value

    return job._make(itertools.starmap(changed, job._asdict().items()))


def _files_of(job: Any) -> list[Any]:
    files: list[Any] = []
    _changed(job, lambda field, file: files.append(file))
    return files


def _file(path: Path, is_read: bool) -> _File:
    if not is_read:
        return _File(str(path), path.suffix, None)
    with reading(path) as file:
        require_memory(path.stat().st_size, f"sending {path}")
        return _File(str(path), path.suffix, file.read())


def _packed(job: Any, read: Collection[str]) -> Packed:
    try:
        return Packed(_changed(job, lambda field, path: _file(path, field in read)))
    except T7Error as error:
        return Packed(_changed(job, lambda field, path: _file(path, False)), T7Error(*error.args))


def _work(plugin: str, opaque: _Opaque) -> list[Any]:
    """On a worker: the jobs, run on copies of their files in a folder of its own."""
    worker = get_worker()
    # Dask clears the folder of a worker that was killed.
    with tempfile.TemporaryDirectory(prefix="t7-", dir=worker.local_directory) as folder:
        copies = [_copy(packed, Path(folder, str(i))) for i, packed in enumerate(opaque.parcel)]
        answers = worker.plugins[plugin].work(copies)
        return [_sent_back(*one) for one in zip(opaque.parcel, copies, answers, strict=True)]


def _copy(packed: Packed, stem: Path) -> Any:
    numbers = itertools.count()

    def copy(field: str, file: _File) -> Path:
        path = Path(f"{stem}-{next(numbers)}-{field}{file.suffix}")
        if file.content is not None:
            path.write_bytes(file.content)
        return path

    return _changed(packed.job, copy)


def _sent_back(packed: Packed, copy: Any, answer: Any) -> Any:
    """An error names the user's files, and not their copies."""
    if packed.error or not isinstance(answer, T7Error):
        return packed.error or answer
    message = str(answer)
    for path, original in zip(_files_of(copy), _files_of(packed.job), strict=True):
        message = message.replace(str(path), printable(original.name))
    return T7Error(*message.split("\n"))
