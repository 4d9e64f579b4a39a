"""Inputs with places for their outputs, and a report on each."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from t7 import marks
from t7.data.folders import ARRAY_SUFFIXES
from t7.errors import T7Error
from t7.files import marking, reporting_os_errors
from t7.limits import reporting_memory_errors, require_memory
from t7.running import streaming
from t7.running.clips import ClipResult
from t7.running.results import RESULT, Result
from t7.running.stages import Stages
from t7.runtime.nested import leaves, map_nested
from t7.text import printable

Record = dict[str, Any]
"""A line of `--json`, less the `input` and `output` that the job gives."""

OnFrame = Callable[[int, int], None]
"""Is told how many of a clip's frames are done, and how many there are, or 0."""


class Job(NamedTuple):
    input: Path | None
    """None for a generator."""

    output: Path | None
    """None where the answer is only printed."""

    group: tuple[Path, ...] = ()
    """All the files that go in together, in order, where there are several. One is the `input`."""

    def with_group(self, method: bytes) -> bytes:
        """A digest of all that decides the result, besides `input`."""
        for path in self.group:
            method = marks.source_of(path, method)
        return method


class Wishes(NamedTuple):
    """What is wanted of every job."""

    top: int
    method: bytes = b""
    """It goes into the marks of the files: see `planning.Method`."""

    class_numbers: bool = False
    outputs: bool = False
    """Whether reports carry the model's outputs."""


class JobReport(NamedTuple):
    job: Job
    records: Sequence[Record] = ()
    """One, unless a classifier was given a batch of tensors or a clip."""

    note: str | None = None
    error: str | None = None
    outputs: Sequence[Any] = ()
    """One, or one for each frame, if they were wished for."""


def run_jobs(
    stages: Stages, jobs: Sequence[Job], wishes: Wishes, on_frame: OnFrame | None = None
) -> Iterator[JobReport]:
    """A report on each job, in order. One that fails does not stop the others."""

    def finish(job: Job, result: Result | T7Error) -> JobReport:
        if isinstance(result, T7Error):
            return JobReport(job, error=str(result))
        try:
            if isinstance(result, ClipResult):
                return _finished_clip(job, result, wishes, on_frame)
            return _finished(job, result, wishes)
        except T7Error as error:
            name = f"{printable(str(job.input))}: " if job.input else ""
            return JobReport(job, error=name + str(error).removeprefix(name))

    def computed(job: Job) -> tuple[Job, Result | T7Error] | JobReport:
        """A clip is computed as it is saved, so it stays on the model's thread."""
        result = next(results)
        return finish(job, result) if isinstance(result, ClipResult) else (job, result)

    def saved(item: Any) -> JobReport:
        return item if isinstance(item, JobReport) else finish(*item)

    def bytes_for(item: Any) -> int:
        return item[1].bytes_to_save() if isinstance(item[1], Result) else 0

    only_pictures = not (wishes.outputs or any(map(_is_raw, jobs)))
    results = streaming.results(stages, (job.group or job.input for job in jobs), only_pictures)
    if any(job.output for job in jobs):
        return streaming.in_background(saved, map(computed, jobs), bytes_for)
    return map(saved, map(computed, jobs))


def name_in(job: Job, record: Record) -> str:
    """The input's name, with the number of the row or the frame that the record is for."""
    number = record.get("row", record.get("frame"))
    return str(job.input) if number is None else f"{job.input}[{number}]"


def _is_raw(job: Job) -> bool:
    return job.output is not None and job.output.suffix.lower() in ARRAY_SUFFIXES


@reporting_memory_errors
def _finished(job: Job, result: Result, wishes: Wishes) -> JobReport:
    if job.output:
        job = _saved(job, result, wishes, _is_raw(job) and isinstance(result.output, list))
    outputs = [_output(result, wishes)] if wishes.outputs else []
    return JobReport(job, _records(job, result, wishes), result.note, outputs=outputs)


@reporting_memory_errors
def _finished_clip(
    job: Job, result: ClipResult, wishes: Wishes, on_frame: OnFrame | None
) -> JobReport:
    records: list[Record] = []
    outputs, notes = [], set()

    def watch(frame: Result) -> None:
        records.append({"frame": len(records)} | _records(job, frame, wishes)[0])
        notes.add(frame.note or "")
        if wishes.outputs:
            outputs.append(_output(frame, wishes))
            require_memory(sum(one.nbytes for one in leaves(outputs[-1])), "the clip's outputs")
        if on_frame:
            on_frame(len(records), result.clip.count)

    is_table = _is_raw(job) and isinstance(next(result.frames()).output, list)
    result.watch = watch
    if job.output:
        job = _saved(job, result, wishes, is_table)
    else:
        deque(result.frames(), maxlen=0)
    is_by_frame = wishes.outputs or records[0].keys() & {"top", "keypoints"}
    summary = records if is_by_frame else [_summary(records)]
    return JobReport(job, summary, result.clip.note or max(notes) or None, outputs=outputs)


def _saved(job: Job, result: Result, wishes: Wishes, is_table: bool) -> Job:
    """The job as it was done: a table of outputs turns .npy into .npz."""
    assert job.output
    output = job.output
    if is_table and output.suffix.lower() == ".npy":
        output = output.with_suffix(".npz")
    with reporting_os_errors(job.input or output):
        method = job.with_group(wishes.method)
    with marking(RESULT, job.input, method):
        result.save(output, class_numbers=wishes.class_numbers)
    return job._replace(output=output)


def _output(result: Result, wishes: Wishes) -> Any:
    return result.mask if wishes.class_numbers else result.output


def _records(job: Job, result: Result, wishes: Wishes) -> list[Record]:
    is_raw = _is_raw(job) or wishes.outputs
    try:
        if result.kind == "labels":
            tops = [[guess._asdict() for guess in row.top[: wishes.top]] for row in result.rows()]
            if len(tops) == 1:
                return [{"top": tops[0]}]
            return [{"row": number, "top": guesses} for number, guesses in enumerate(tops)]
        if result.kind == "keypoints":
            return [{"keypoints": [point._asdict() for point in result.keypoints]}]
    except T7Error:
        if not is_raw:  # or else the numbers are saved all the same
            raise
    if is_raw:
        return [{"shape": map_nested(lambda one: list(one.shape), _output(result, wishes))}]
    if result.kind != "mask":
        return [{"width": result.samples.shape[2], "height": result.samples.shape[1]}]
    height, width = result.mask.shape
    shares = [{"label": label, "share": share} for label, share in result.shares.items()]
    return [{"width": width, "height": height, "classes": shares}]


def _summary(records: list[Record]) -> Record:
    """Of a clip: its first frame's size or shape, and each class's share of all the frames."""
    summary = {"frames": len(records)} | records[0]
    del summary["frame"]
    shares: Any = Counter()
    for record in records:
        shares.update({one["label"]: one["share"] for one in record.get("classes", ())})
    if shares:
        ranked = shares.most_common()
        summary["classes"] = [{"label": k, "share": total / len(records)} for k, total in ranked]
    return summary
