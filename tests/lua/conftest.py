from pathlib import Path

import pytest

import t7
from t7.layers import registry

HERE = Path(__file__).parent
REPOSITORY = HERE / "repository"


@pytest.fixture(autouse=True)
def fresh_host(monkeypatch):
    """Each test starts without the classes and folders of those before it."""
    pytest.importorskip("lupa", reason="the lua extra is not installed")
    from t7.lua.host import host

    before = {name: list(meanings) for name, meanings in registry.CLASSES.items()}
    monkeypatch.setattr(host(), "libraries", {})
    monkeypatch.setattr(host(), "_classes", {})
    yield
    registry.CLASSES.clear()
    registry.CLASSES.update(before)


@pytest.fixture
def layer(tmp_path):
    """Makes a layer whose forward pass is some Lua, which starts at line 3 of Mine.lua."""

    def make(body, more=""):
        path = tmp_path / "Mine.lua"
        head = "local Mine, parent = torch.class('nn.Mine', 'nn.Module')\n"
        path.write_text(f"{head}function Mine:updateOutput(input)\n{body}\nend\n{more}", "utf-8")
        return t7.require(path)["nn.Mine"]()

    return make
