from pathlib import Path

import pytest

from t7.data.folders import IMAGE_SUFFIXES, find_inputs
from t7.errors import T7Error

INPUTS = ["a [1].JPG", "b.png/é.webp", "c.npy", "sub/deep/a.Tiff"]
OTHERS = ["._a.jpg", ".cache/a.png", "__MACOSX/a.jpg", "Thumbs.db", "sub/notes.txt"]


@pytest.fixture
def folder(tmp_path):
    for name in reversed(INPUTS + OTHERS):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_folders_give_their_inputs_in_order(folder):
    assert find_inputs([folder]) == [(folder / name, Path(name)) for name in INPUTS]
    assert len(find_inputs([folder], IMAGE_SUFFIXES)) == 3


def test_named_files_are_kept_once_whatever_they_are(folder):
    names = ["Thumbs.db", "gone.png", "Thumbs.db"]
    found = find_inputs(folder / name for name in names)
    assert [str(each.relative) for each in found] == names[:2]


def test_links_are_followed_but_not_in_circles(folder):
    (folder / "sub/link").symlink_to(folder / "b.png")
    (folder / "sub/deep/back").symlink_to(folder / "sub")
    found = find_inputs([folder / "sub"])
    assert [each.relative.as_posix() for each in found] == ["deep/a.Tiff", "link/é.webp"]


def test_a_folder_without_images_is_an_error(tmp_path):
    with pytest.raises(T7Error, match="holds no images"):
        find_inputs([tmp_path])
