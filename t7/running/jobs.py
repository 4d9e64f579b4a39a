"""Inputs with places for their outputs, and a report on each."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from t7.data.folders import ARRAY_SUFFIXES
from t7.errors import T7Error
from t7.files import marking
from t7.limits import reporting_memory_errors
from t7.running import streaming
from t7.running.results import Result
from t7.running.stages import Stages
from t7.runtime.nested import map_nested
from t7.text import printable

RESULT = "run"
"""The kind that marks what a job writes."""

Record = dict[str, Any]
"""A line of `--json`, less the `input` and `output` that the job gives."""


class Job(NamedTuple):
    input: Path | None
    """None for a generator."""

    output: Path | None
    """None where the answer is only printed."""


class JobReport(NamedTuple):
    job: Job
    records: Sequence[Record] = ()
    """One, unless a classifier was given a batch of tensors."""

    note: str | None = None
    error: str | None = None


def run_jobs(stages: Stages, jobs: Sequence[Job], top: int, method: bytes) -> Iterator[JobReport]:
    """A report on each job, in order. One that fails does not stop the others.

    `method` goes into the marks of the files: see `planning.Method`.
    """

    def finish(pair: tuple[Job, Result | T7Error]) -> JobReport:
        job, result = pair
        if isinstance(result, T7Error):
            return JobReport(job, error=str(result))
        try:
            return _finished(job, result, top, method)
        except T7Error as error:
            return JobReport(
                job, error=f"{printable(str(job.input))}: {error}" if job.input else str(error)
            )

    def bytes_for(pair: tuple[Job, Result | T7Error]) -> int:
        return pair[1].bytes_to_save() if isinstance(pair[1], Result) else 0

    only_pictures = not any(map(_is_raw, jobs))
    results = streaming.results(stages, (job.input for job in jobs), only_pictures)
    pairs = ((job, next(results)) for job in jobs)  # zip would hold on to the last result
    has_files = any(job.output for job in jobs)
    return streaming.in_background(finish, pairs, bytes_for) if has_files else map(finish, pairs)


def _is_raw(job: Job) -> bool:
    return job.output is not None and job.output.suffix.lower() in ARRAY_SUFFIXES


@reporting_memory_errors
def _finished(job: Job, result: Result, top: int, method: bytes) -> JobReport:
    is_raw = _is_raw(job)
    if job.output and job.output.suffix.lower() == ".npy" and isinstance(result.output, list):
        job = job._replace(output=job.output.with_suffix(".npz"))
    if job.output:
        with marking(RESULT, job.input, method):
            result.save(job.output)
    try:
        records = _records(result, result.kind, top, is_raw)
    except T7Error:
        if not is_raw:
            raise
        records = _records(result, "array", top, is_raw)  # The numbers were saved all the same.
    return JobReport(job, records, result.note)


def _records(result: Result, kind: str, top: int, is_raw: bool) -> list[Record]:
    if kind == "labels":
        tops = [[guess._asdict() for guess in row.top[:top]] for row in result.rows()]
        if len(tops) == 1:
            return [{"top": tops[0]}]
        return [{"row": number, "top": guesses} for number, guesses in enumerate(tops)]
    if kind == "keypoints":
        return [{"keypoints": [point._asdict() for point in result.keypoints]}]
    if is_raw:
        return [{"shape": map_nested(lambda tensor: list(tensor.shape), result.output)}]
    size = {"width": result.samples.shape[2], "height": result.samples.shape[1]}
    if kind != "mask":
        return [size]
    shares = [{"label": label, "share": share} for label, share in result.shares.items()]
    return [size | {"classes": shares}]
