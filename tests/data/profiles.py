"""ICC profiles, made from the sRGB one that LittleCMS builds."""

import struct

from PIL import ImageCms

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
"""Its first channel is blue, and its third is red."""


def _linear_grey():
    header = bytearray(SRGB[:128])
    header[16:20] = b"GRAY"
    tags = struct.pack(">I4sII", 1, b"kTRC", 144, 12) + b"curv" + bytes(8)
    header[:4] = struct.pack(">I", 128 + len(tags))
    return bytes(header) + tags


LINEAR_GREY = _linear_grey()
