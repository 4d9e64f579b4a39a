"""Where each output goes. Its name depends on its own input alone, never on the others."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from t7 import marks
from t7.data.clips import has_frames
from t7.data.folders import ARRAY_SUFFIXES, INPUT_SUFFIXES, TENSOR_SUFFIXES, VIDEO_SUFFIXES, Found
from t7.data.images import writable_format
from t7.data.video import CONTAINERS
from t7.errors import T7Error
from t7.extras import require_extra
from t7.files import reporting_os_errors
from t7.overwriting import find_clash, identity
from t7.running.jobs import Job
from t7.running.results import RESULT

PRINTED_KINDS = ("labels", "keypoints")
_DRAWN_KINDS = ("picture", "mask")
_ANIMATED_SUFFIXES = {".gif", ".webp", ".avif", ".tif", ".tiff"}


class Folder(NamedTuple):
    """A folder of results."""

    path: Path
    kind: str | None
    extension: str | None
    full_names: bool
    class_numbers: bool

    def jobs(self, found: Sequence[Found], named: Sequence[Path], overwrite: bool) -> list[Job]:
        """One for each input that was `found` in the `named` files and folders."""
        if self.extension:
            _check_suffix(self.path / f"*{self._suffix(None)}", self.kind)
        if self.path.exists() and not self.path.is_dir():
            raise T7Error(f"{self.path} is a file, and the results need a folder")
        if not found:
            return [Job(None, self.path / f"sample{self._suffix(None)}")]
        jobs = [Job(one.path, self._output(one)) for one in found]
        jobs = self._without_results(jobs, named, overwrite) if self.path.is_dir() else jobs
        _require_apart(jobs)
        return jobs

    def _output(self, found: Found) -> Path:
        suffix = self._suffix(found.path)
        if not self.full_names:
            return self.path / found.relative.with_suffix(suffix)
        parts = found.path.relative_to(found.path.anchor).parts
        path = self.path.joinpath(*("__" if part == ".." else part for part in parts))
        return path.with_name(path.name + suffix)

    def _suffix(self, input: Path | None) -> str:
        if self.extension:
            return f".{self.extension.lstrip('.')}"
        if self.kind not in _DRAWN_KINDS or (input and holds_tensors(input)):
            return ".npy"
        own = input.suffix.lower() if input else ""
        if own in VIDEO_SUFFIXES:
            return ".tif" if self.class_numbers else own if own in CONTAINERS else ".mp4"
        if input and own in _ANIMATED_SUFFIXES and input.is_file() and has_frames(input):
            return ".tif" if self.class_numbers else own
        return ".png"

    def _without_results(
        self, jobs: list[Job], named: Sequence[Path], overwrite: bool
    ) -> list[Job]:
        """Results that lie among the inputs are no inputs, unless they were asked for."""
        real, asked = self.path.resolve(), set(named)
        is_searched = any(path.resolve().is_relative_to(real) for path in named)
        written = _written_by_others(jobs)

        def is_result(path: Path) -> bool:
            if path in asked or not path.parent.resolve().is_relative_to(real):
                return False
            if is_searched:
                return identity(path) in written and _is_marked(path)
            return (overwrite and identity(path) in written) or _is_marked(path)

        if left := [job for job in jobs if not (job.input and is_result(job.input))]:
            return left
        raise T7Error(f"there are no inputs but the earlier results in {self.path}")


def is_folder(output: str, inputs: Sequence[Path]) -> bool:
    """Whether `-o` names a folder. A dot in a new folder's name does not make it a file."""
    if output.endswith(("/", os.sep)) or Path(output).is_dir():
        return True
    suffix = Path(output).suffix.lower()
    is_known = suffix in INPUT_SUFFIXES | VIDEO_SUFFIXES | {
        ".csv",
        ".tsv",
        ".json",
        ".jsonl",
        ".txt",
        ".t7",
    }
    return not suffix or (not is_known and (len(inputs) > 1 or any(map(Path.is_dir, inputs))))


def job_for_file(found: Sequence[Found], output: Path, kind: str | None) -> Job:
    if len(found) > 1:
        raise T7Error(f"{output} can hold one result, and there are {len(found)}; name a folder")
    _check_suffix(output, kind)
    return Job(found[0].path if found else None, output)


def is_array(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def holds_tensors(path: Path) -> bool:
    return path.suffix.lower() in TENSOR_SUFFIXES


def files_of(job: Job) -> list[Path]:
    """What a job may write: a table of outputs turns .npy into .npz."""
    if job.output is None:
        return []
    is_npy = job.output.suffix.lower() == ".npy"
    return [job.output, job.output.with_suffix(".npz")] if is_npy else [job.output]


def is_done(job: Job, method: bytes) -> bool:
    """Whether the result of this very input and method is there."""
    try:
        return any(
            marks.read(path, RESULT)
            == marks.Mark(RESULT, marks.source_of(job.input, job.with_group(method)))
            for path in filter(Path.is_file, files_of(job))
        )
    except OSError:  # Running the job names the file.
        return False


def require_inputs_kept(jobs: Sequence[Job]) -> None:
    """Even with --overwrite, a job must not read what another has written."""
    written = _written_by_others(jobs)
    for job in jobs if written else ():
        for input in filter(None, job.group or [job.input]):
            if (writer := written.get(identity(input))) and writer is not job:
                raise T7Error(
                    f"the result of {writer.input} would overwrite the input {input} "
                    "before it is read; choose another -o"
                )


def _written_by_others(jobs: Sequence[Job]) -> dict[tuple[int, int] | None, Job]:
    """The existing files that a job would replace, other than its own input."""
    return {
        file: job
        for job in jobs
        for file in map(identity, files_of(job))
        if file and job.input and file != identity(job.input)
    }


def _is_marked(path: Path) -> bool:
    with reporting_os_errors(path):
        return path.is_file() and marks.read(path, RESULT) is not None


def _require_apart(jobs: Sequence[Job]) -> None:
    if clash := find_clash(job.output for job in jobs if job.output):
        first, second = (jobs[position] for position in clash)
        raise T7Error(
            f"{first.input} and {second.input} would both be saved as {second.output}; "
            "give --full-names to keep their folders and extensions in the names"
        )


def _check_suffix(output: Path, kind: str | None) -> None:
    if is_array(output):
        return
    if kind in PRINTED_KINDS:
        raise T7Error(f"cannot write {kind} to {output}: use .csv, .npy, or --json to print them")
    if output.suffix.lower() in CONTAINERS:
        require_extra("av", "writing a video")
    elif output.suffix.lower() in VIDEO_SUFFIXES:
        raise T7Error(f"cannot write {output}: a video is one of {', '.join(CONTAINERS)}")
    else:
        writable_format(output)
