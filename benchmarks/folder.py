"""`t7 run` on a folder of photos against a plain script: `python -m benchmarks.folder`.

Both are whole processes that label JPEG photos of 3 megapixels with ResNet-18.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import t7
from benchmarks.networks import NETWORKS
from benchmarks.resources import python
from benchmarks.timing import heading, row
from t7.export import to_onnx

_SCRIPT = """
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import peers

run = peers.onnx_runtime(Path(sys.argv[1]), 2)
mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
for path in sorted(Path(sys.argv[2]).iterdir()):
    photo = Image.open(path).convert("RGB")
    width, height = (side * 256 // min(photo.size) for side in photo.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    photo = photo.resize((width, height), Image.BICUBIC).crop((left, top, left + 224, top + 224))
    x = (np.asarray(photo, np.float32) / 255 - mean) / std
    print(path.name, run(x.transpose(2, 0, 1)[None].copy()).argmax())
"""


def write_photos(folder: Path, count: int) -> None:
    """Smooth shapes under a fine grain, which compress to about a megabyte as photos do."""
    rng = np.random.default_rng(0)
    shapes = Image.fromarray(rng.integers(20, 236, (60, 80, 3), np.uint8)).resize((2000, 1500))
    grain = rng.integers(0, 20, (1500, 2000, 1), np.uint8)
    Image.fromarray(np.asarray(shapes) // 8 * 7 + grain).save(folder / "0.jpg", quality=90)
    for number in range(1, count):
        (folder / f"{number}.jpg").write_bytes((folder / "0.jpg").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    model, x = NETWORKS["resnet18"].build()
    t7.compile(model)(x)  # fills the cache of kernels
    with tempfile.TemporaryDirectory() as name:
        photos, file = Path(name, "photos"), Path(name, "resnet18")
        photos.mkdir()
        write_photos(photos, options.photos)
        t7.save(f"{file}.t7", model)
        Path(f"{file}.onnx").write_bytes(to_onnx(model, [x.shape], fixed=True).SerializeToString())
        command = "-m", "t7", "run", f"{file}.t7", str(photos), "--recipe", "fb-resnet"
        script = "-c", _SCRIPT, f"{file}.onnx", str(photos)
        times = [(python(*command)[1], python(*script)[1]) for _ in range(options.rounds)]
    ours, theirs = map(min, zip(*times, strict=True))
    heading("Photos", "t7 seconds", "Pillow and ORT seconds", "Ratio", "Target")
    row(options.photos, ours, theirs, f"{theirs / ours:.2f}", 1.5)


if __name__ == "__main__":
    main()
