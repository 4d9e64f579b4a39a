"""What a file is, from its first bytes. The format has no magic number, so this goes by tags."""

import re
from typing import Literal

from t7.errors import FormatError

Encoding = Literal["little", "big", "ascii", "ascii-crlf"]

HEAD_BYTES = 1024

_ENCODINGS: dict[Encoding, bytes] = {
    "ascii": rb"(\xef\xbb\xbf)?(0\n|[1-8]\n(?![^-\dni]))",
    "ascii-crlf": rb"(\xef\xbb\xbf)?(0\r\n|[1-8]\r\n(?![^-\dni]))",
    "little": rb"(\0{4}){0,3}[\1-\x08]\0\0\0|(\0{4}){1,3}\Z",
    "big": rb"(\0{4}){0,3}\0\0\0[\1-\x08]",
}

_PYTORCH = "Open it with PyTorch's torch.load; t7 reads the files of Lua Torch7"
_CAFFE = "t7 reads the files of Lua Torch7; open this with Caffe, or with OpenCV's dnn module"
_CAFFE_LAYER = rb"(\x12|\xa2\x06)[\x80-\xff]{0,4}[\1-\x7f][\n\x12\x1a\x22]"
_OTHER_FILES = {
    rb"\Z": "the file is empty; download or copy it again",
    rb"[\0-\x08]\0{0,2}\Z|\0\0?[\1-\x08]\Z|[0-8]\r?\Z": (
        "the file is truncated within its first four bytes; download or copy it again"
    ),
    rb"\0{16}": "the file starts with zeros, as an unfinished download does; download it again",
    rb"PK\x03\x04.{26}[^\0]{0,256}data\.pkl": f"this is a PyTorch zip file. {_PYTORCH}",
    rb"\x80[\2-\5]": f"this is a Python pickle, as PyTorch writes. {_PYTORCH}",
    rb"PK\x03\x04": "this is a zip archive (or a NumPy .npz); unpack it and open the file inside",
    rb".{257}ustar": "this is a tar archive; unpack it and open the file inside",
    rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": "this is a 7z, RAR or Zstandard archive; unpack it first",
    rb"\x1f\x8b|\xfd7zXZ|BZh": "the file is compressed twice; unpack it once first",
    rb"\x93NUMPY": "this is a NumPy array, not a Torch7 file; open it with numpy.load",
    rb"\x89HDF": "this is an HDF5 file, not a Torch7 file; open it with h5py",
    # A protocol buffer: perhaps a name, and then an input's name or the start of a layer.
    rb"(\n[\0-\x7f][ -~]*)?(\x1a[\1-\x7f]\w|" + _CAFFE_LAYER + rb")": (
        f"this is a Caffe model (.caffemodel). {_CAFFE}"
    ),
    rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*((name|input|net)\s*:\s*[\"']|layers?\s*:?\s*\{)": (
        f"this is a Caffe definition (.prototxt). {_CAFFE}"
    ),
    rb"\x08\x01\x10[\1\3]\x18": f"this is a Caffe mean image (.binaryproto). {_CAFFE}",
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP": "this is an image, not a Torch7 file",
    rb"[1-8]([ \t]+\r?\n|\r)-?\d": (
        "this looks like an ASCII Torch7 file whose line ends were changed, to bare CR or "
        "by trailing spaces; get the original again"
    ),
    rb"\xff\xfe|\xfe\xff": "this is UTF-16 text; if an editor saved it so, get the original again",
    rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)": (
        "this is a Git LFS pointer, not the file that it stands for; "
        "run `git lfs pull` in its repository, or download the raw file"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)": (
        "this is an HTML or XML page, which a server sent in place of the file; "
        "open the link in a browser and download the raw file"
    ),
}
_LINK = re.compile(rb"[^\0-\x1f\x7f]{0,250}(/[^\0-\x20]+|\.\w{1,8})\r?\n?")


def identify(head: bytes) -> Encoding:
    """How a Torch7 file is encoded. For any other file, an error that says what it is."""
    for encoding, pattern in _ENCODINGS.items():
        if re.match(pattern, head):
            return encoding
    for pattern, message in _OTHER_FILES.items():
        if re.match(pattern, head, re.DOTALL):
            raise FormatError(message)
    if _LINK.fullmatch(head):
        target = head.decode(errors="replace").strip()
        raise FormatError(
            f"this is only the text {target!r}: probably a symbolic link that was saved as "
            "a file; open the file that it names"
        )
    raise FormatError(f"this is not a Torch7 file: it starts with {head[:16]!r}")
