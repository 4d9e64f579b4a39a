import pytest

from t7.errors import T7Error
from t7.files import replacing


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_links_and_permissions_survive(tmp_path):
    target = tmp_path / "a"
    target.touch(mode=0o600)
    (tmp_path / "link").symlink_to(target)
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_folder_is_not_replaced(tmp_path):
    with pytest.raises(T7Error, match="folder"), replacing(tmp_path):
        pass
