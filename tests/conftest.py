import shutil
import sys
import tracemalloc
from typing import NamedTuple

import pytest

from t7.cli import main
from tests.corpus import MODELS


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `t7` in a folder that holds a copy of the example models."""
    shutil.copytree(MODELS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["t7", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def spare_memory(monkeypatch):
    """From this call on, so many bytes are available, less what Python and numpy then hold."""

    def leave(size):
        module = sys.modules["t7.limits"]
        for release in module.memory_releasers:
            release()
        tracemalloc.start()
        monkeypatch.setattr(module, "_unmeasured_room", 0)
        monkeypatch.setattr(
            module, "available_memory", lambda: size - tracemalloc.get_traced_memory()[0]
        )

    yield leave
    tracemalloc.stop()
