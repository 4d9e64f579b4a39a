import signal
import subprocess
import sys

import pytest

from t7 import temporaries
from t7.files import replacing, write_bytes
from tests.corpus import MODELS

SAVE = """
import sys, time
from t7.cli.streams import exiting_on_signals
from t7.files import replacing
with exiting_on_signals(), replacing(sys.argv[1]) as file:
    file.write(b"half")
    print(flush=True)
    for _ in range(6000):  # Python would not see a signal that came just before a blocking read
        time.sleep(0.01)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "left"), [("SIGTERM", 0), ("SIGKILL", 1)])
def test_a_killed_save_leaves_nothing_for_long(tmp_path, name, left):
    (target := tmp_path / "model.t7").write_text("old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SAVE, target], cwd=MODELS.parent, **pipes) as save:
        save.stdout.readline()
        save.send_signal(getattr(signal, name))
        assert save.wait()
    assert (len(list(tmp_path.glob(".*"))), target.read_text()) == (left, "old")
    (tmp_path / ".t7-mine.tmp").touch()
    write_bytes(tmp_path / "another.t7", b"new")
    assert [path.name for path in tmp_path.glob(".*")] == [".t7-mine.tmp"]


def test_a_save_under_way_is_left_alone(tmp_path):
    with replacing(tmp_path / "slow") as file:
        temporaries._next_sweep.clear()
        write_bytes(tmp_path / "quick", b"")
        file.write(b"whole")
    assert (tmp_path / "slow").read_text() == "whole"
