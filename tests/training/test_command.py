from typer.testing import CliRunner

import t7
from t7.cli import app
from t7.training.updates import Updater


def run(*arguments):
    return CliRunner().invoke(app, ["finetune", *map(str, arguments)])


def test_the_command_passes_its_flags_on(start, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(start, "--data", data, "--epochs", 2, "--freeze", "trunk", "--range", "-1,1")
    assert result.exit_code == 0
    assert result.stdout.startswith("start-tuned.t7: epoch 2, training loss")
    assert "epoch 1/2" in result.stderr
    saved = t7.load("start-tuned.last.t7")
    assert (saved["recipe"]["range"], saved["finetune"]["settings"]["freeze"]) == ([-1, 1], "trunk")


def test_ctrl_c_says_how_to_go_on(start, data, out, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Updater, "step", interrupt)
    result = run(start, "--data", data, "-o", out)
    assert result.exit_code == 130
    assert "--resume" in result.stderr
