import ast
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from t7 import marks
from t7.data.arrays import write_arrays
from t7.data.folders import IMAGE_SUFFIXES
from t7.data.images import write_image
from t7.files import marking

SUFFIXES = sorted(suffix for suffix in IMAGE_SUFFIXES if marks.has_room(Path(f"x{suffix}")))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 7)])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_mark_changes_no_pixel_and_any_edit_voids_it(tmp_path, suffix, shape):
    if suffix not in Image.registered_extensions():
        pytest.skip(f"this Pillow does not write {suffix}")
    plain, path = tmp_path / f"plain{suffix}", tmp_path / f"marked{suffix.upper()}"
    pixels = np.random.default_rng(0).random(shape, np.float32)
    write_image(plain, pixels)
    with marking("run", plain):
        write_image(path, pixels)
    with Image.open(path) as image:
        image.verify()
    with Image.open(path) as image, Image.open(plain) as expected:
        assert_array_equal(image, expected)
    assert marks.read(path, "run") == marks.Mark("run", marks.source_of(plain))
    assert marks.read(path, "difference") is marks.read(plain, "run") is None
    content = bytearray(path.read_bytes())
    content[-1 if content.startswith(b"P") else 20] ^= 1
    path.write_bytes(content)
    assert marks.read(path, "run") is None


@pytest.mark.parametrize("shape", [(1,), (0, 3), (2, 1, 300)])
def test_marked_arrays_keep_to_their_formats(tmp_path, shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    npy, npz = tmp_path / "x.npy", tmp_path / "x.npz"
    with marking("run"):
        write_arrays(npy, array)
        write_arrays(npz, [array, array + 1])
    assert (
        marks.read(npy, "run") == marks.read(npz, "run") == marks.Mark("run", marks.source_of(None))
    )
    assert_array_equal(np.load(npy), array)
    header, _, data = npy.read_bytes()[10:].partition(b"\n")
    assert ast.literal_eval(header.decode())["shape"] == shape
    assert (header.rstrip()[-1:], (len(header) + 11) % 64, data) == (b"}", 0, array.tobytes())
    with zipfile.ZipFile(npz) as archive, np.load(npz) as arrays:
        assert archive.comment.startswith(b"t7 result")
        assert_array_equal(arrays["arr_1"], array + 1)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy", ".npz"])
def test_a_stub_has_no_mark(tmp_path, suffix):
    (path := tmp_path / f"x{suffix}").write_bytes(b"P")
    assert marks.read(path, "run") is None
