"""The one rule, as each command shows it. version1/ holds what the first release wrote."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import t7
from t7 import nn, overwriting
from t7.training import metrics
from tests.recipes.networks import chain, noise_picture, pass_through
from tests.training.samples import write_classes, write_classifier

RELEASED = Path(__file__).with_name("version1")
TUNE = "finetune start.t7 --data data --epochs 1"


@pytest.fixture(autouse=True)
def folder(command, monkeypatch):
    monkeypatch.setattr(metrics, "find_spec", lambda name: None)
    t7.save("same.t7", chain(pass_through()))
    t7.save("other.t7", chain(pass_through(), nn.MulConstant(0.5)))
    for seed, name in enumerate(["a.jpg", "monday/1.png", "monday/2.png", "tuesday/1.png"]):
        Path(name).parent.mkdir(exist_ok=True)
        noise_picture(8, 8, seed=seed).save(name)
    write_classifier(Path("start.t7"))
    write_classes(Path("data"), count=2)
    assert command("record same.t7 a.jpg -o cases.t7").status == 0


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command, line, name):
    before = contents()
    status, out, err = command(line)
    assert (status, out, contents()) == (2, "", before)
    assert str(Path(name)) in err
    assert "--overwrite" in err


RESULTS = [
    ("run same.t7 a.jpg -o .", "a.png"),
    ("run same.t7 a.jpg -o x.webp", "x.webp"),
    ("run same.t7 a.jpg -o x.npy", "x.npy"),
    ("run same.t7 monday -o . --format npz", "2.npz"),
    ("run same.t7 monday -o tuesday --format bmp", "tuesday/2.bmp"),
    ("run digits.t7 a.jpg -o x.csv", "x.csv"),
    ("run digits.t7 a.jpg -o x.csv --skip-existing", "x.csv"),
    ("check cases.t7 --junit x.xml", "x.xml"),
    ("check cases.t7 --model other.t7 --pictures .", "1-cases-a-jpg.png"),
    ("record same.t7 a.jpg -o x.t7 --update", "x.t7"),
]
KEPT = [
    ("record same.t7 a.jpg -o x.t7", "x.t7"),
    ("convert same.t7 x.t7", "x.t7"),
    ("convert same.t7 x.npz", "x.npz"),
    ("run same.t7 monday -o . --format sgi", "1.sgi"),
    *((f"{TUNE} -o x.t7", f"x{end}") for end in (".t7", ".last.t7", ".metrics.csv")),
]


@pytest.mark.parametrize(("line", "name"), RESULTS + KEPT)
def test_only_an_earlier_result_is_replaced_unasked(command, line, name):
    Path(name).write_text("mine")
    assert_refused(command, line, name)
    status = command(f"{line} --overwrite").status
    assert (status, Path(name).read_bytes() == b"mine") == ("other.t7" in line, False)
    if (line, name) in RESULTS:
        assert command(line).status == status
    else:
        assert_refused(command, line, name.partition(".")[0])


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("line", "input", "name"),
    [
        ("run same.t7 result.png -o x.png", "result.png", "x.png"),
        ("run same.t7 result.png -o x.sgi", "result.png", "x.sgi"),
        ("convert same.t7 x.t7", "same.t7", "x.t7"),
        ("record same.t7 cases.t7 -o x.t7 --update", "cases.t7", "x.t7"),
        ("check cases.t7 --model same.t7 --junit x.xml", "same.t7", "x.xml"),
        (f"{TUNE} -o x.t7", "start.t7", "x.t7"),
    ],
)
def test_an_input_is_kept_though_t7_wrote_it(command, line, input, name, link):
    command("run same.t7 a.jpg -o result.png")
    link(Path(name), input)
    assert_refused(command, line, input)


def test_a_result_of_another_kind_or_edited_is_kept(command):
    command("check cases.t7 --model other.t7 --pictures .")
    assert_refused(command, "run same.t7 a.jpg -o 1-cases-a-jpg.png", "1-cases-a-jpg.png")
    command("run same.t7 a.jpg -o x.jpg")
    Image.open("x.jpg").rotate(90).save("x.jpg")
    assert_refused(command, "run same.t7 a.jpg -o x.jpg", "x.jpg")
    line = "record digits.t7 a.jpg -o digits.expected.t7 --update"  # recorded in Torch7
    assert_refused(command, line, "digits.expected.t7")


def test_what_has_no_room_or_no_content_is_replaced_by_name(command):
    Path("x.sgi").write_text("mine")
    Path("x.png").touch()
    for name in ("x.sgi", "x.png"):
        assert command(f"run same.t7 a.jpg -o {name}").status == 0
        assert Image.open(name).size == (8, 8)


def test_what_the_first_release_wrote_is_known(command):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    assert command("record same.t7 a.jpg -o baseline.t7 --update").status == 0
    assert command("check baseline.t7 --junit report.xml").status == 0
    write_classes(Path("data"))
    for epochs in (2, 3):
        result = command(f"finetune start.t7 --data data -o run.t7 --resume --epochs {epochs}")
        assert (result.status, "no longer" in result.err) == (0, False)


def test_originals_in_the_output_folder_are_inputs_and_are_kept(command):
    Path("tuesday").rename("monday/old")
    assert_refused(command, "run same.t7 monday -o monday/old", "monday/old/1.png")
    Path("monday/old/1.png").rename("monday/old/3.png")
    for _ in range(2):
        assert command("run same.t7 monday -o monday/old").out.count("->") == 3


def test_results_beside_their_inputs_can_be_made_again(command):
    Path("in").mkdir()
    Path("a.jpg").rename("in/a.jpg")
    for _ in range(2):
        assert command("run same.t7 in -o in").out.count("->") == 1


def test_no_job_reads_what_another_wrote(command):
    shutil.copy("a.jpg", "1.png")
    shutil.copy("a.jpg", "1.png.png")
    before, result = (
        contents(),
        command("run same.t7 1.png 1.png.png -o . --full-names --overwrite"),
    )
    assert (result.status, "before it is read" in result.err, contents()) == (2, True, before)


def test_skipping_never_takes_another_pictures_result(command):
    command("run same.t7 tuesday -o out")
    assert_refused(command, "run same.t7 monday -o out --skip-existing", "out/1.png")
    assert "both be saved" in command("run same.t7 monday tuesday -o out --skip-existing").err
    Path("tuesday").rename("moved")
    assert "skipping 1" in command("run same.t7 moved -o out --skip-existing").err


def test_full_names_depend_on_the_input_alone(command):
    command("run same.t7 tuesday -o out --full-names")
    result = command("run same.t7 monday/../monday tuesday -o out --full-names --skip-existing")
    assert (result.status, "skipping 1" in result.err) == (0, True)
    for input in ("tuesday/1.png", "monday/../monday/1.png"):
        result = Image.open(f"out/{input.replace('..', '__')}.png")
        np.testing.assert_array_equal(result, Image.open(input))


def test_two_names_of_one_file_clash(monkeypatch):
    Path("link").symlink_to("monday")
    assert overwriting.find_clash(map(Path, ["monday/x", "y", "link/x"])) == (0, 2)
    spellings = [Path("Caf\u00e9"), Path("cafe\u0301")]
    assert bool(overwriting.find_clash(spellings)) == Path("MONDAY").exists()
    monkeypatch.setattr(overwriting, "_ignores_case", lambda path: True)
    assert overwriting.find_clash(spellings) == (0, 1)


def test_a_continued_table_keeps_every_row(command):
    def run(inputs):
        command(f"run digits.t7 {inputs} -o x.csv --top 2 --skip-existing")
        return Path("x.csv").read_text().splitlines()

    monday, both = run("monday"), run("tuesday")
    assert (len(monday), len(both), both[:5]) == (5, 7, monday)
    Path("tuesday/1.png").write_text("damaged")
    assert run("tuesday a.jpg")[:7] == both

    Path("x.csv").write_text("\n".join(monday))  # as an editor may save it
    assert run("a.jpg")[:5] == monday
    Path("x.csv").write_text("\n".join(monday).rpartition(",")[0])  # stopped within a row
    assert len(run("a.jpg")) == 6
    rows = [row.split(",")[:2] for row in run("monday")]
    assert (len(rows), rows[:5]) == (7, [row.split(",")[:2] for row in monday])


@pytest.mark.parametrize(
    "other",
    ["other.t7", "same.t7 --colour bgr", "same.t7 --layer 0 --as picture", "same.t7 --seed 1"],
)
def test_a_folder_is_not_continued_by_another_method(command, other):
    command("run same.t7 monday -o out")
    assert_refused(command, f"run {other} monday -o out --skip-existing", "out/1.png")
    assert "skipping" not in command(f"run {other} monday -o out --skip-existing --overwrite").err
    assert "skipping 2" in command(f"run {other} monday -o out --skip-existing").err


@pytest.mark.parametrize("has_receipts", [True, False])  # The first release wrote none.
@pytest.mark.parametrize("change", ["input", "folder", "model", "recipe"])
def test_a_table_never_passes_off_other_results(command, monkeypatch, change, has_receipts):
    model, table = Path("digits.t7").resolve(), Path("x.csv").resolve()
    monkeypatch.chdir("monday")
    line = f"run {model} 1.png -o {table}"
    command(line)
    if not has_receipts:
        table.with_name(".x.csv.t7-receipts").unlink()
    if change == "input":
        shutil.copy("2.png", "1.png")
    elif change == "folder":
        monkeypatch.chdir("../tuesday")
    elif change == "model":
        checkpoint = t7.load(model)
        checkpoint["model"][0].weight *= 2
        model.unlink()
        t7.save(model, checkpoint)
    else:
        line += " --range 1,0"
    before = table.read_bytes()
    refusal = command(f"{line} --skip-existing")
    assert (refusal.status, "--overwrite" in refusal.err, table.read_bytes()) == (2, True, before)
    assert command(f"{line} --skip-existing --overwrite").status == 0
    redone = table.read_bytes()
    assert "skipping 1" in command(f"{line} --skip-existing").err
    command(line)
    assert table.read_bytes() == redone != before


def test_a_table_without_receipts_is_checked_and_continued(command):
    command("run digits.t7 monday -o x.csv")
    Path(".x.csv.t7-receipts").unlink()
    before = Path("x.csv").read_text().splitlines()
    assert before[0] == "input,rank,label,score"
    line = "run digits.t7 a.jpg monday -o x.csv --skip-existing"
    assert command(line).status == 0
    after = Path("x.csv").read_text().splitlines()
    assert (after[:11], len(after)) == (before, 16)
    assert "skipping 3" in command(line).err


def test_a_full_disk_leaves_no_part_of_a_row(command):
    pytest.importorskip("resource")
    command("run digits.t7 monday -o x.csv --top 2")
    whole = Path("x.csv").read_bytes()
    script = f"import resource as r, t7.cli; r.setrlimit(r.RLIMIT_FSIZE, [{len(whole) - 4}] * 2)"
    arguments = ["run", "digits.t7", "monday", "-o", "x.csv", "--top", "2"]
    environment = os.environ | {"PYTHONPATH": str(Path(t7.__file__).parent.parent)}
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"{script}; t7.cli.main()", *arguments], env=environment
    )
    assert done.returncode == 2
    assert Path("x.csv").read_bytes().splitlines() == whole.splitlines()[:3]
