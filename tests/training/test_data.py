from collections import Counter
from pathlib import Path

import pytest

import t7
from t7.data.lists import Example
from t7.evaluation.classes import in_natural_order, places_among, require_distinct
from t7.training.data import find_data


def found(folder, names, split=0.0):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    lines = []
    return find_data(folder, None, split, 0, lines.append), "\n".join(lines)


def test_the_split_takes_its_share_of_each_class_but_never_the_last(tmp_path):
    counts = {"many": 20, "few": 4, "one": 1}
    names = [f"{label}/{n}.png" for label, count in counts.items() for n in range(count)]
    data, _ = found(tmp_path, names, 0.5)
    assert Counter(example.target for example in data.validation) == {"many": 10, "few": 2}
    assert len({*data.training, *data.validation}) == 25


def test_train_and_val_folders_are_not_classes(tmp_path):
    data, _ = found(tmp_path, ["Train/a/1.png", "Train/b/2.png", "val/a/3.png", "test/a/4.png"])
    assert [[example.input.stem for example in part] for part in data] == [["1", "2"], ["3"]]


def test_strays_are_left_out_of_class_folders(tmp_path):
    data, notes = found(tmp_path, ["a/1.png", "a/.2.png", "a/x.txt", "b/deep/3.JPG", "loose.png"])
    assert [example.target for example in data.training] == ["a", "b"]
    assert "loose.png" in notes


def test_pairs_match_by_name_whatever_the_format(tmp_path):
    data, notes = found(tmp_path, ["images/a.b.jpg", "images/c.jpg", "masks/a.b.png"])
    assert data.training == [(tmp_path / "images/a.b.jpg", tmp_path / "masks/a.b.png")]
    assert "c.jpg" in notes


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png"], "expected a folder for each class"),
        (["input/1.png", "target/2.png"], "no input is named as a target is"),
        (["input/1.png", "input/1.jpg", "target/1.png"], "have the same name"),
    ],
)
def test_an_unclear_layout_is_named(names, message, tmp_path):
    with pytest.raises(t7.T7Error, match=message):
        found(tmp_path, names)


def test_numbered_classes_come_in_their_order():
    assert in_natural_order(["10", "2", "b10", "b9", "2"]) == ["2", "10", "b9", "b10"]


def labelled(labels):
    return [Example(Path(f"{number}.png"), label) for number, label in enumerate(labels)]


@pytest.mark.parametrize(
    "labels", [("cat", "Cat"), ("cat", "cat."), ("cat", "\uff43at"), ("3", "3.0"), ("30", "3E+01")]
)
def test_two_spellings_of_a_class_are_refused_unless_both_are_known(labels):
    with pytest.raises(t7.T7Error, match=r"1\.png looks like the class .* of 0\.png"):
        require_distinct(labelled(labels), labels[:1])
    require_distinct(labelled(labels), labels)
    assert places_among([labels[1], "dog"], ["bird", labels[0]]) == [1, None]


def test_letters_and_versions_stay_apart():
    labels = ["a", "A", "C", "C++", "1.1", "1.10"]
    require_distinct(labelled(labels), ())
    assert places_among(labels, labels[::2]) == [0, None, 1, None, 2, None]
