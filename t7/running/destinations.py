"""Where each output goes, so that none lands on an input or on another output."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from t7.data.folders import ARRAY_SUFFIXES, INPUT_SUFFIXES, Found, find_inputs
from t7.data.images import writable_format
from t7.errors import T7Error
from t7.running.jobs import Job

PRINTED_KINDS = ("labels", "keypoints")
_DRAWN_KINDS = ("picture", "mask")


def is_folder(output: str, inputs: Sequence[Path]) -> bool:
    """Whether `-o` names a folder. A dot in a new folder's name does not make it a file."""
    if output.endswith(("/", os.sep)) or Path(output).is_dir():
        return True
    suffix = Path(output).suffix.lower()
    is_known = suffix in INPUT_SUFFIXES | {".csv", ".tsv", ".json", ".jsonl", ".txt", ".t7"}
    return not suffix or (not is_known and (len(inputs) > 1 or any(map(Path.is_dir, inputs))))


def inputs_outside(paths: Sequence[Path], folder: Path | None) -> list[Found]:
    """The inputs, less the results of an earlier run into a folder that lies among them."""
    found = find_inputs(paths)
    if folder is None or not folder.is_dir():
        return found
    real = folder.resolve()
    if any(path.resolve().is_relative_to(real) for path in paths):
        return found
    return [one for one in found if not one.path.parent.resolve().is_relative_to(real)]


def job_for_file(found: Sequence[Found], output: Path, kind: str | None) -> Job:
    if len(found) > 1:
        raise T7Error(f"{output} can hold one result, and there are {len(found)}; name a folder")
    _check_suffix(output, kind)
    return Job(found[0].path if found else None, output)


def jobs_for_folder(
    found: Sequence[Found], folder: Path, kind: str | None, extension: str | None
) -> list[Job]:
    """The inputs' own folders and stems are kept, as far as that tells the outputs apart."""
    chosen = extension and f".{extension.lstrip('.')}"
    if chosen:
        _check_suffix(folder / f"*{chosen}", kind)
    if folder.exists() and not folder.is_dir():
        raise T7Error(f"{folder} is a file, and the results need a folder")
    usual = ".png" if kind in _DRAWN_KINDS else ".npy"
    if not found:
        return [Job(None, folder / f"sample{chosen or usual}")]
    return [
        Job(path, folder / (stem + (chosen or (".npy" if is_array(path) else usual))))
        for (path, _), stem in zip(found, _distinct_stems(found), strict=True)
    ]


def is_array(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def is_done(job: Job) -> bool:
    return any(path.is_file() for path in files_of(job))


def files_of(job: Job) -> list[Path]:
    """What a job may write: a table of outputs turns .npy into .npz."""
    if job.output is None:
        return []
    is_npy = job.output.suffix.lower() == ".npy"
    return [job.output, job.output.with_suffix(".npz")] if is_npy else [job.output]


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse to write over an input, by whatever path or link it is reached."""
    written = {identity: path for path in outputs if (identity := _identity(path))}
    for path in inputs if written else ():
        if (identity := _identity(path)) in written:
            raise T7Error(
                f"the output {written[identity]} would overwrite the input {path}; "
                "choose another -o"
            )


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _check_suffix(output: Path, kind: str | None) -> None:
    if is_array(output):
        return
    if kind in PRINTED_KINDS:
        raise T7Error(f"cannot write {kind} to {output}: use .csv, .npy, or --json to print them")
    writable_format(output)


def _distinct_stems(found: Sequence[Found]) -> list[str]:
    """cat.jpg and cat.png give cat.jpg and cat.png as stems; two cat.jpg give cat and cat-2."""
    names = {
        _folded(str(one.relative)): _folded(str(one.relative.with_suffix(""))) for one in found
    }
    sharing = Counter(names.values())
    wanted = [
        str(relative if sharing[names[_folded(str(relative))]] > 1 else relative.with_suffix(""))
        for _, relative in found
    ]
    reserved, uses, stems = set(map(_folded, wanted)), Counter[str](), []
    for stem in wanted:
        key = _folded(stem)
        uses[key] += 1
        while uses[key] > 1 and f"{key}-{uses[key]}" in reserved:
            uses[key] += 1
        stems.append(f"{stem}-{uses[key]}" if uses[key] > 1 else stem)
    return stems


def _folded(name: str) -> str:
    """The name as a file system that ignores case and the spelling of accents sees it."""
    return unicodedata.normalize("NFC", name).casefold()
