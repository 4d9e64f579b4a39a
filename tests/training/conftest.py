import pytest

from t7.training import metrics
from tests.training.samples import write_classes, write_classifier


@pytest.fixture
def data(tmp_path):
    return write_classes(tmp_path / "data")


@pytest.fixture
def start(tmp_path):
    return write_classifier(tmp_path / "start.t7")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.t7"


@pytest.fixture(autouse=True)
def without_curves(request, monkeypatch):
    """Drawing takes longer than these runs do."""
    if "curve" not in request.node.name:
        monkeypatch.setattr(metrics, "find_spec", lambda name: None)
