"""Files as people really have them: packed, piped, converted, or something else altogether."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from t7.errors import FormatError, T7Error
from t7.loaders.format import opening, reader
from tests.loaders.raw import assert_same, dumps, loads

VALUE = {"weight": np.arange(600.0).reshape(20, 30), "note": "two\nlines", "n": np.uint8([10, 1])}
PACKERS = {"gzip": gzip.compress, "xz": lzma.compress, "bzip2": bz2.compress}


@pytest.mark.parametrize("ascii", [False, True])
@pytest.mark.parametrize("name", PACKERS)
def test_compression_is_found_by_content(tmp_path, name, ascii):
    (tmp_path / "model").write_bytes(PACKERS[name](dumps(VALUE, ascii=ascii)))
    contents = reader.read_contents(tmp_path / "model")
    assert_same(contents.values, [VALUE])
    assert (contents.compression, contents.ascii) == (name, ascii)


@pytest.mark.parametrize("name", PACKERS)
def test_a_broken_archive(name):
    packed = PACKERS[name](dumps(VALUE))
    with pytest.raises(FormatError, match="compressed file is truncated"):
        loads(packed[:-20])
    with pytest.raises(FormatError, match="compressed file is damaged"):
        loads(packed[:40] + bytes(20) + packed[60:])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_stream_that_cannot_seek(pack):
    class Pipe(io.RawIOBase):
        def read(self, count):
            return data.read(min(count, 7))

    data = io.BytesIO(pack(dumps(VALUE)))
    assert_same(reader.read(Pipe()), VALUE)


@pytest.mark.parametrize("chunk", [1, 2, 1000])
def test_crlf_is_undone(monkeypatch, chunk):
    monkeypatch.setattr(opening, "_CHUNK", chunk)
    value = VALUE | {"returns": "a\r\n\r"}
    contents = reader.read_contents(io.BytesIO(dumps(value, ascii=True).replace(b"\n", b"\r\n")))
    assert_same(contents.values, [value])


@pytest.mark.parametrize("value", [["a\r\nb", 1], ["a\r", 1], ["a\r\n"], np.uint8([13, 10, 1])])
def test_crlf_that_lost_bytes_is_named(value):
    # Git and unix2dos leave a CRLF that was already there as it is.
    data = dumps(value, ascii=True).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    with pytest.raises(FormatError, match="CRLF"):
        loads(data)


def zipped(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, b"x")
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (bytes(4096), "unfinished download"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
        (zipped("archive/data.pkl"), "PyTorch"),
        (zipped("model.t7"), "zip archive"),
        (gzip.compress(tarfile.TarInfo("model.t7").tobuf()), "tar archive"),
        (gzip.compress(gzip.compress(dumps(1))), "compressed twice"),
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML"),
        (b"\xef\xbb\xbf<HTML><title>404</title>", "HTML"),
        (b"../../vgg_7/art/noise1_model.t7", "symbolic link"),
        (b"scale2.0x_model.t7\n", "symbolic link"),
        ("3\n1\n0\n".encode("utf-16"), "UTF-16"),
        (b"3\r1\r0\r", "line ends were changed"),
        (b"3 \n1 \n0 \n", "line ends were changed"),
        (b"404: Not Found", "not a Torch7 file.*404: Not Found"),
        (b"\x1b[2J\x07", r"not a Torch7 file.*\\x1b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, data, message):
    (tmp_path / "net.t7").write_bytes(data)
    with pytest.raises(FormatError, match=rf"net\.t7: .*{message}"):
        reader.read(tmp_path / "net.t7")


def test_a_path_that_cannot_be_read(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.t7") as caught:
        reader.read(tmp_path / "absent.t7")
    assert isinstance(caught.value, T7Error)
    with pytest.raises(T7Error):
        reader.read(tmp_path)


@pytest.mark.parametrize("source", [io.StringIO("0\n"), b"\0\0\0\0", None])
def test_a_source_must_be_a_path_or_a_binary_file(source):
    with pytest.raises(TypeError, match="binary mode"):
        reader.read(source)
