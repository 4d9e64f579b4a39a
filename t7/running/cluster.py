"""Jobs on a Dask cluster. Files travel with them, so the workers need no shared disk."""

import logging
import tempfile
import uuid
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import ClosedClientError

from t7.errors import T7Error
from t7.files import reading, write_bytes
from t7.running.jobs import Job, JobReport, run_jobs
from t7.running.stages import Stages
from t7.text import printable

_PARCEL_JOBS, _PARCEL_BYTES = 32, 2**18
_PARCELS_PER_THREAD = 3
_CONNECT_SECONDS = 15


class Packed(NamedTuple):
    job: Job
    content: bytes | None
    error: str | None = None


class Installed(WorkerPlugin):
    """Dask gives a plugin to each worker once, also to one that joins or restarts later."""

    def __init__(self, stages: Stages, method: bytes) -> None:
        self.name, self.stages, self.method = f"t7-{uuid.uuid4().hex}", stages, method


def run_on_cluster(
    address: str, stages: Stages, jobs: Sequence[Job], top: int, method: bytes
) -> Iterator[JobReport]:
    """As `run_jobs`. Dask runs a lost worker's parcels again on another."""
    with _connected(address) as client:
        plugin = Installed(stages, method)
        try:
            _install(client, plugin)
            if not client.nthreads():
                logging.getLogger("t7").warning("t7: waiting for a worker to join %r", address)
            yield from _reports(client, plugin.name, jobs, top)
        except (OSError, CancelledError, ClosedClientError) as error:
            raise T7Error(f"lost the scheduler at {address}; --skip-existing continues") from error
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


def _reports(client: Client, plugin: str, jobs: Sequence[Job], top: int) -> Iterator[JobReport]:
    threads = _thread_count(client)
    most_jobs = min(max(len(jobs) // (threads * _PARCELS_PER_THREAD), 1), _PARCEL_JOBS)
    waiting: deque[tuple[list[Packed], Any]] = deque()

    def submit(parcel: list[Packed]) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return client.submit(_work, plugin, _Opaque(parcel), top, pure=False)

    def collect(parcel: list[Packed], future: Any) -> Iterator[JobReport]:
        try:
            answers = future.result()
        except KilledWorker:
            if len(parcel) == 1:
                job = parcel[0].job
                yield JobReport(
                    job, error=printable(f"{job.input}: every worker that tried it died")
                )
            for packed in parcel if len(parcel) > 1 else ():
                yield from collect([packed], submit([packed]))
        else:
            yield from (_unpacked(report, content) for report, content in answers)

    for parcel in _parcels(jobs, most_jobs):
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


def _parcels(jobs: Sequence[Job], most_jobs: int) -> Iterator[list[Packed]]:
    parcel: list[Packed] = []
    for job in jobs:
        parcel.append(_packed(job))
        size = sum(len(packed.content or b"") for packed in parcel)
        if len(parcel) == most_jobs or size >= _PARCEL_BYTES:
            yield parcel
            parcel = []
    if parcel:
        yield parcel


def _packed(job: Job) -> Packed:
    try:
        if job.input is None:
            return Packed(job, None)
        with reading(job.input) as file:
            return Packed(job, file.read())
    except T7Error as error:
        return Packed(job, None, str(error))


def _unpacked(report: JobReport, content: bytes | None) -> JobReport:
    try:
        if report.job.output and content is not None:
            write_bytes(report.job.output, content)
    except T7Error as error:
        return JobReport(report.job, error=str(error))
    return report


def _work(plugin: str, opaque: _Opaque, top: int) -> list[tuple[JobReport, bytes | None]]:
    """On a worker: the jobs, run on copies of their files in a folder of its own."""
    worker = get_worker()
    installed = worker.plugins[plugin]
    # Dask clears the folder of a worker that was killed.
    with tempfile.TemporaryDirectory(prefix="t7-", dir=worker.local_directory) as folder:
        copies = [_copy(packed, Path(folder, str(i))) for i, packed in enumerate(opaque.parcel)]
        reports = run_jobs(installed.stages, copies, top, installed.method)
        return [_sent_back(*pair) for pair in zip(opaque.parcel, reports, strict=True)]


def _copy(packed: Packed, stem: Path) -> Job:
    input, output = packed.job
    input = input and Path(f"{stem}-in{input.suffix}")
    if input and packed.content is not None:
        input.write_bytes(packed.content)
    return Job(input, output and Path(f"{stem}-out{output.suffix}"))


def _sent_back(packed: Packed, report: JobReport) -> tuple[JobReport, bytes | None]:
    job, written = packed.job, report.job.output
    if error := packed.error or report.error:
        for copy, original in zip(report.job, job, strict=True):
            error = error.replace(str(copy), printable(str(original))) if copy else error
        return JobReport(job, error=error), None
    if not (job.output and written):
        return report._replace(job=job), None
    job = job._replace(output=job.output.with_suffix(written.suffix))
    return report._replace(job=job), written.read_bytes()
