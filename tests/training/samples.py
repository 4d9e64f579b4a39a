"""Tiny data sets and networks. `python -m tests.training.samples` writes the stored checkpoint."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import t7
from t7 import nn
from t7.training import loop

PATTERNS = {
    "across": np.tile(np.arange(8) % 2, (8, 1)).T,
    "down": np.tile(np.arange(8) % 2, (8, 1)),
    "plain": np.full((8, 8), 0.5),
}
STORED_RUN = {"epochs": 3, "batch_size": 8, "augment": "flip,shift", "freeze": 2, "seed": 5}


def save_picture(path, levels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(levels)).save(path)


def write_classes(folder, names=tuple(PATTERNS), count=10):
    rng = np.random.default_rng(0)
    for name in names:
        for number in range(count):
            save_picture(
                folder / name / f"{number}.png", 180 * PATTERNS[name] + 70 * rng.random((8, 8))
            )
    return folder


def write_scenes(folder, count=10, values=(0, 1, 2, 3), side=16):
    """Two grounds, a dot that makes 1.6% of the pixels, and a void corner."""
    rng = np.random.default_rng(0)
    for number in range(count):
        mask = (np.arange(side)[:, None] > rng.integers(4, side - 4)).repeat(side, 1).astype(int)
        top, left = rng.integers(2, side - 2, size=2)
        mask[top : top + 2, left : left + 2], mask[:2, :2] = 2, 3
        levels = np.take([40, 130, 210, 90], mask) + rng.normal(0, 8, mask.shape)
        save_picture(folder / "images" / f"{number}.png", levels.clip(0, 255))
        save_picture(folder / "masks" / f"{number}.png", np.take(values, mask))
    return folder


def segmenter(classes=3):
    model = trunk().add(nn.SpatialConvolution(6, 12, 1, 1)).add(nn.ReLU())
    return model.add(nn.SpatialConvolution(12, classes, 1, 1))


def trunk():
    t7.manual_seed(0)
    model = nn.Sequential().add(nn.SpatialConvolution(1, 6, 3, 3, 1, 1, 1, 1))
    return model.add(nn.SpatialBatchNormalization(6)).add(nn.ReLU(True))


def classifier(classes=3, *ending):
    model = trunk().add(nn.View(384)).add(nn.Dropout(0.2)).add(nn.Linear(384, classes))
    for layer in ending:
        model.add(layer)
    return model


def write_classifier(path, model=None, **fields):
    t7.save(path, {"model": model or classifier(), "inputSize": [1, 8, 8]} | fields)
    return path


def finetune(*arguments, **options):
    return t7.finetune(*arguments, **{"report": lambda line: None} | options)


def interrupted(step, *arguments, **options):
    """Run with a save after every step, until Ctrl-C comes after this one."""

    def progress(figures, done, total):
        if done == step:
            raise KeyboardInterrupt

    with (
        mock.patch.object(loop, "SECONDS_BETWEEN_SAVES", 0),
        contextlib.suppress(KeyboardInterrupt),
    ):
        finetune(*arguments, progress=progress, **options)


def numbers_in(model):
    fields = ("weight", "bias", "running_mean", "running_var")
    arrays = (vars(layer).get(name) for layer in model.listModules() for name in fields)
    return np.concatenate([array.ravel() for array in arrays if array is not None])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start = write_classifier(folder / "start.t7")
        interrupted(6, start, write_classes(folder / "data"), folder / "out.t7", **STORED_RUN)
        version = t7.load(folder / "out.last.t7")["finetune"]["version"]
        shutil.copy(folder / "out.last.t7", Path(__file__).with_name(f"version{version}.last.t7"))
