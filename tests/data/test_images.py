import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms

from t7.data.images import read_image, read_mask, write_image
from t7.errors import T7Error

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (6, 9, 3), dtype=np.uint8)
GREY, ALPHA = RANDOM.integers(0, 256, (2, 6, 9), dtype=np.uint8)
CLASSES = GREY % 3
COLOURS = np.array([[200, 0, 0], [0, 0, 0], [9, 80, 250]], np.uint8)


def planes(samples):
    return np.atleast_3d(samples).transpose(2, 0, 1).astype(np.float32) / 255


def palette_image():
    image = Image.fromarray(CLASSES)
    image.putpalette(COLOURS.tobytes())
    return image


@pytest.fixture
def saved(tmp_path):
    def save(image, name, **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["a.png", "é [1] (copy).PNG", "a.tif", "a.bmp", "a.ppm", "a.webp"])
def test_rgb(saved, name):
    picture = read_image(saved(RGB, name, lossless=True))
    assert_array_equal(picture.pixels, planes(RGB), strict=True)
    assert picture.pixels.flags.c_contiguous
    assert picture.alpha is None


def test_the_content_decides_the_format(saved):
    assert_array_equal(read_image(saved(RGB, "a.jpg", format="PNG")).pixels, planes(RGB))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation(saved, name, orientation, turns):
    stored = read_image(saved(RGB, name, lossless=True)).pixels
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright = read_image(saved(RGB, name, exif=exif, lossless=True)).pixels
    assert_array_equal(upright, np.rot90(stored, turns, axes=(1, 2)))


@pytest.mark.parametrize(
    ("samples", "name", "white"),
    [
        (GREY, "a.png", None),
        (GREY * np.uint16(257), "a.png", None),
        (GREY * np.uint16(257), "a.pgm", None),
        (GREY * np.uint16(257), "a.tif", None),
        ((GREY * np.uint16(257)).astype(">u2"), "a.tif", None),
        (GREY.astype(np.int32), "a.tif", 255),
        (GREY * np.int32(257), "a.tif", 65535),
        (GREY / np.float32(255), "a.tif", 1),
        (GREY.astype(np.float32), "a.tif", 255),
    ],
)
def test_grey_of_any_depth(saved, samples, name, white):
    picture = read_image(saved(samples, name))
    assert_allclose(picture.pixels, planes(GREY), atol=1e-7, strict=True)
    assert picture.note.endswith(f"0..{white}") if white else picture.note is None


@pytest.mark.parametrize("value", [np.nan, np.inf, -1000])
def test_float_data_that_is_no_picture(saved, value):
    with pytest.raises(T7Error, match=r"a\.tif.*\.npy"):
        read_image(saved(np.array([[0.5, value]], np.float32), "a.tif"))


def test_one_bit(saved):
    assert_array_equal(read_image(saved(GREY > 127, "a.png")).pixels, [GREY > 127])


@pytest.mark.parametrize("keeps_rgb_profile", [False, True])
def test_cmyk(saved, keeps_rgb_profile):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image = Image.fromarray(RGB).convert("CMYK")
    path = saved(image, "a.tif", icc_profile=profile if keeps_rgb_profile else None)
    assert_array_equal(read_image(path).pixels, planes(RGB))


@pytest.mark.parametrize("samples", [RGB, GREY])
def test_alpha_is_kept_apart(saved, samples):
    picture = read_image(saved(np.dstack([samples, ALPHA]), "a.png"))
    assert_array_equal(picture.pixels, planes(samples))
    assert_array_equal(picture.alpha, planes(ALPHA))


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_palette_with_transparency(saved, name):
    picture = read_image(saved(palette_image(), name, transparency=2))
    assert_array_equal(picture.pixels, planes(COLOURS[CLASSES]))
    assert_array_equal(picture.alpha, [CLASSES != 2])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_grey_with_a_transparent_level(saved, dtype):
    picture = read_image(saved(CLASSES.astype(dtype), "a.png", transparency=2))
    assert_array_equal(picture.alpha, [CLASSES != 2])


def test_channels_on_request(saved):
    luma = RGB @ [0.299, 0.587, 0.114]
    assert_allclose(read_image(saved(RGB, "a.png"), 1).pixels, planes(luma), atol=1e-6)
    assert_array_equal(read_image(saved(GREY, "a.png"), 3).pixels, planes(np.dstack([GREY] * 3)))


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.webp", "cut.tif", "cut.gif"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_a_truncated_image_is_named(saved, name, kept):
    path = saved(RANDOM.integers(0, 256, (64, 64, 3), dtype=np.uint8), name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(T7Error, match=name):
        read_image(path)


def test_missing_files_and_postscript_are_refused(saved, tmp_path):
    with pytest.raises(T7Error, match=r"gone\.png: No such file"):
        read_image(tmp_path / "gone.png")
    with pytest.raises(T7Error, match="PostScript"):
        read_image(saved(RGB, "a.png", format="EPS"))


@pytest.mark.parametrize(
    "image", [palette_image(), CLASSES, CLASSES.astype(np.uint16), np.dstack([CLASSES] * 3)]
)
def test_masks_give_their_stored_numbers(saved, image):
    assert_array_equal(read_mask(saved(image, "a.png")), CLASSES.astype(np.int64), strict=True)


def test_a_one_bit_mask(saved):
    assert_array_equal(read_mask(saved(CLASSES > 0, "a.png")), CLASSES.clip(0, 1))


def test_colour_masks_need_their_table(saved):
    path = saved(COLOURS[CLASSES], "a.png")
    assert_array_equal(read_mask(path, COLOURS), CLASSES)
    with pytest.raises(T7Error, match="needs a colour table"):
        read_mask(path)
    with pytest.raises(T7Error, match=r"\(200, 0, 0\) is not in the colour table"):
        read_mask(path, COLOURS[1:])


def test_jpeg_masks_are_refused(saved):
    with pytest.raises(T7Error, match="save masks as PNG"):
        read_mask(saved(CLASSES, "a.jpg"))


def test_writing_rounds_and_clamps(tmp_path):
    write_image(tmp_path / "a.png", np.array([[-3, 0.4, 0.6, 254.6, 300, np.inf]]) / 255)
    with Image.open(tmp_path / "a.png") as image:
        assert_array_equal(np.asarray(image), [[0, 0, 1, 255, 255, 255]])


@pytest.mark.parametrize("name", ["new/a.PNG", "a.webp", "a.tiff"])
@pytest.mark.parametrize("samples", [RGB, GREY])
def test_alpha_survives_writing(tmp_path, name, samples):
    write_image(tmp_path / name, planes(samples), planes(ALPHA))
    picture = read_image(tmp_path / name, len(planes(samples)))
    assert_allclose(picture.pixels, planes(samples), atol=1e-6)
    assert_array_equal(picture.alpha, planes(ALPHA))


def test_jpeg_takes_an_opaque_alpha(tmp_path):
    write_image(tmp_path / "a.jpg", planes(RGB), np.ones((1, 6, 9)))
    assert_allclose(read_image(tmp_path / "a.jpg").pixels, planes(RGB), atol=0.08)


@pytest.mark.parametrize(
    ("name", "pixels", "alpha", "message"),
    [
        ("a.txt", planes(RGB), None, "image extension"),
        ("a.jpg", planes(RGB), planes(ALPHA), "transparency"),
        ("a.png", planes(RGB)[:2], None, "not a grey or RGB picture"),
        ("a.png", planes(RGB), np.ones((2, 2)), "does not fit"),
        ("a.png", planes(RGB) * np.nan, None, "NaN"),
        ("a.xbm", planes(RGB), None, "cannot write"),
    ],
)
def test_a_failed_write_loses_nothing(tmp_path, name, pixels, alpha, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(T7Error, match=message):
        write_image(tmp_path / name, pixels, alpha)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_sixteen_bit_rgb(tmp_path):
    """Pillow cannot write it, so the file is put together here."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + (row.astype(int) * 257).astype(">u2").tobytes() for row in RGB)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 9, 6, 16, 2, 0, 0, 0))
    body = header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    assert_array_equal(read_image(tmp_path / "deep.png").pixels, planes(RGB))


def ink_profile():
    """The ICC profile of a press whose cyan prints a mid grey, with no magenta or yellow."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *np.eye(3, dtype=int).ravel() << 16)
    corners = b"".join(bytes([light, 128, 128]) for light in [255, 0] * 4 + [128, 0] * 4)  # Lab
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_cmyk_goes_through_its_profile(saved, name):
    path = saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), name, icc_profile=ink_profile())
    assert_allclose(read_image(path).pixels * 255, np.full((3, 8, 8), 119), atol=2)
