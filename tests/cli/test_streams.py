"""Standard streams that fail, and text that would pass for t7's own."""

import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpus import MODELS

LINES = [
    "--version",
    "run --help",
    "recipes",
    "inspect digits.t7 --json",
    "run digits.t7 samples",
    "check digits.expected.t7",
]
FORGED = "a\nall passed\r\x1b[2J\x9b\u2028"


class Failing(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.error = OSError(number, os.strerror(number))

    def write(self, text):
        raise self.error


@pytest.mark.parametrize("line", LINES)
def test_results_that_cannot_be_printed_are_an_error(command, monkeypatch, line):
    for stream in (Failing(errno.ENOSPC), None):
        monkeypatch.setattr(sys, "stdout", stream)
        status, _, err = command(line)
        assert (status, "cannot write to standard output" in err) == (2, True)
    monkeypatch.setattr(sys, "stdout", Failing(errno.EPIPE))
    status, _, err = command(line)
    assert (status, "error" in err) == (141, False)


@pytest.mark.parametrize("stream", [Failing(errno.ENOSPC), Failing(errno.EPIPE), None])
def test_lost_notes_change_neither_results_nor_status(command, monkeypatch, stream):
    lines = ["run digits.t7 samples", "inspect absent.t7", "run --absent"]
    expected = [command(line)[:2] for line in lines]
    monkeypatch.setattr(sys, "stderr", stream)
    assert [command(line)[:2] for line in lines] == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_noticed_though_the_output_is_buffered():
    with Path("/dev/full").open("w") as full:
        arguments = [sys.executable, "-m", "t7", "--version"]
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, cwd=MODELS.parent)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids such names")
@pytest.mark.parametrize(
    "line",
    [
        "run digits.t7 ?.png",
        "run digits.t7 ?/7.png",
        "run upscale2x.t7 ?/7.png -o ?.png",
        "run upscale2x.t7 ?/7.png -o ?.png/x.png",
        "run digits.t7 ?/7.png --layer ?",
        "run digits.t7 ?/7.png --recipe ?",
        "run digits.t7 ?/7.png --skip ?",
        "run digits.t7 ?/7.png --plugin ?",
        "inspect ?.png",
        "inspect digits.t7 ?",
        "inspect digits.t7 --?",
        "?",
        "check ? ?.png",
        "convert digits.t7 ?.t7",
        "record digits.t7 ? -o ?.t7",
        "finetune digits.t7 --data ?",
    ],
)
def test_no_name_starts_a_line_or_steers_the_terminal(command, line):
    Path(f"{FORGED}.png").write_text("no picture")
    Path(FORGED).mkdir()
    Path("samples/digit-7.png").rename(f"{FORGED}/7.png")
    _, out, err = command("", *(word.replace("?", FORGED) for word in line.split()))
    assert r"a\nall" in out + err or r"a\x0aall" in err
    assert not set("\r\x1b\x9b\u2028") & set(out + err)
