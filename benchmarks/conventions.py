"""How often the pre-processing is read rightly from bare weights. See docs/recipes.md.

    python -m benchmarks.conventions MNIST_FOLDER PHOTO_FOLDER KEPT_FOLDER [--held-out]

It trains small networks in each convention, and rewrites pretrained ones for each. A choice is
right if it gives the answers that the true convention gives. The method was tuned on the first
set; `--held-out` has other architectures, seeds and pretrained models. Give it other photos too.
The pretrained models need huggingface_hub and safetensors.
"""

import argparse
import gzip
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import t7
from t7 import nn
from t7.data.images import read_image
from t7.data.resizing import scale
from t7.recipes.choosing import choose
from t7.recipes.inputs import Space

STEPS, BATCH = 200, 32
SAME_LABELS = 0.95  # the share of pictures on which two conventions must agree
SAME_PIXELS = 0.01  # the root mean square difference, in 0..1
IMAGENET = Space("rgb", (0, 1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class Trained(NamedTuple):
    group: str
    name: str
    model: nn.Module
    space: Space
    pictures: np.ndarray
    """To compare answers on."""


def conventions(mean: Any, std: Any) -> dict[str, Space]:
    colour, bytes_ = "y" if len(mean) == 1 else "rgb", tuple(255 * one for one in mean)
    spaces = {
        "0..1": Space(colour, (0, 1), (0,), (1,)),
        "0..255": Space(colour, (0, 255), (0,), (1,)),
        "-1..1": Space(colour, (-1, 1), (0,), (1,)),
        "standardised": Space(colour, (0, 1), tuple(mean), tuple(std)),
        "0..1 less a mean": Space(colour, (0, 1), tuple(mean), (1,)),
    }
    if colour == "y":
        return spaces | {"0..255 less a mean": Space("y", (0, 255), bytes_, (1,))}
    return spaces | {"Caffe": Space("bgr", (0, 255), bytes_[::-1], (1,))}


def encoded(space: Space, pictures: np.ndarray) -> np.ndarray:
    return np.stack([space.encode(one) for one in pictures])


def chain(*layers: nn.Module) -> nn.Sequential:
    model = nn.Sequential()
    for layer in layers:
        model.add(layer)
    return model


def conv(inputs: int, outputs: int, side: int, stride: int = 1, pad: int = 0) -> nn.Module:
    return nn.SpatialConvolution(inputs, outputs, side, side, stride, stride, pad, pad)


def pool() -> nn.Module:
    return nn.SpatialMaxPooling(2, 2, 2, 2)


def classifiers(planes: int, side: int, held_out: bool) -> dict[str, list[nn.Module]]:
    """Each but for its last Linear. Those that start with "norm" have batch normalisation."""
    norm, relu, values = nn.SpatialBatchNormalization, nn.ReLU, planes * side * side
    flat = nn.View(-1).setNumInputDims(3)
    # fmt: off
    if not held_out:
        return {
            "norm-first": [conv(planes, 16, 3, 1, 1), norm(16), relu(), pool(),
                           conv(16, 16, 3, 2), norm(16), relu(), flat],
            "norm-second": [conv(planes, 12, 5), relu(), pool(),
                            conv(12, 16, 3, 2), norm(16), relu(), flat.clone()],
            "lenet": [conv(planes, 12, 5), relu(), pool(), conv(12, 16, 5), relu(), pool(),
                      flat.clone()],
            "perceptron": [nn.View(values), nn.Linear(values, 48), nn.Tanh()],
        }
    return {
        "norm-strided": [conv(planes, 24, 5, 2, 2).noBias(), norm(24), nn.LeakyReLU(0.1), pool(),
                         conv(24, 16, 3), norm(16), relu(), flat],
        "norm-after-relu": [conv(planes, 10, 3), relu(), norm(10), pool(),
                            conv(10, 16, 3, 2), relu(), norm(16), flat.clone()],
        "norm-perceptron": [nn.View(values), nn.Linear(values, 64), nn.BatchNormalization(64),
                            relu()],
        "vgg": [conv(planes, 8, 3, 1, 1), relu(), pool(), conv(8, 16, 3, 1, 1), relu(), pool(),
                conv(16, 16, 3), relu(), flat.clone()],
        "lenet-tanh": [conv(planes, 8, 5), nn.Tanh(), pool(), conv(8, 16, 5), nn.Tanh(), pool(),
                       flat.clone()],
        "deep-perceptron": [nn.View(values), nn.Linear(values, 64), relu(), nn.Linear(64, 32),
                            relu()],
    }
    # fmt: on


def train(model: nn.Module, loss: Any, batch: Callable[[], Any], rate: float, steps: int) -> None:
    weights, gradients = model.training().getParameters()
    config = {"learningRate": rate}

    def step(_: Any) -> tuple[float, np.ndarray]:
        input, target = batch()
        model.zeroGradParameters()
        output = model.forward(input)
        value = loss.forward(output, target)
        model.backward(input, loss.backward(output, target))
        return value, gradients

    for _ in range(steps):
        t7.optim.adam(step, weights, config)
    model.evaluate().clearState()


def mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress(next(folder.glob(name)).read_bytes()), np.uint8)[header:]
        for name, header in (("*images*", 16), ("*labels*", 8))
    )
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels


def patches(photos: list[np.ndarray], side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Squares of the photos. A square's class is the half of a photo that it came from."""
    random = np.random.default_rng(0)
    labels, squares = random.integers(2 * len(photos), size=count), []
    for label in labels:
        photo = np.array_split(photos[label // 2], 2, axis=2)[label % 2]
        top, left = (random.integers(length - side + 1) for length in photo.shape[1:])
        squares.append(photo[:, top : top + side, left : left + side] * random.uniform(0.8, 1.2))
    return np.stack(squares).clip(0, 1).astype(np.float32), labels


def trained_classifiers(
    kind: str, pictures: np.ndarray, labels: np.ndarray, kept: Path, held_out: bool
) -> Iterator[Trained]:
    _, planes, side, _ = pictures.shape
    spaces = conventions(pictures.mean((0, 2, 3)).tolist(), pictures.std((0, 2, 3)).tolist())
    cases = itertools.product(classifiers(planes, side, held_out), spaces)
    for seed, (design, convention) in enumerate(cases, 1000 * held_out):
        space, path = spaces[convention], kept / f"{kind}-{design}-{convention}.t7"
        if not path.exists():
            t7.manual_seed(seed)
            model = chain(*classifiers(planes, side, held_out)[design])
            width = model.forward(pictures[:2]).shape[1]
            model.add(nn.Linear(width, int(labels.max()) + 1)).add(nn.LogSoftMax())
            draws = np.random.default_rng(seed).integers(300, len(labels), size=(STEPS, BATCH))
            batches = ((encoded(space, pictures[rows]), labels[rows] + 1) for rows in draws)
            is_large = space.range[1] > 1 and not design.startswith("norm")
            train(
                model, nn.ClassNLLCriterion(), batches.__next__, 1e-3 if is_large else 4e-3, STEPS
            )
            t7.save(path, model)
        model = t7.load_model(path)
        answers = model.forward(encoded(space, pictures[:300])).argmax(1)
        if np.mean(answers == labels[:300]) > 0.5:  # Nobody publishes one that learned nothing.
            has = "with" if design.startswith("norm") else "without"
            yield Trained(f"{kind}, {has} batch norm", path.stem, model, space, pictures[:300])


def trained_restorers(pictures: np.ndarray, kept: Path, held_out: bool) -> Iterator[Trained]:
    """Networks that sharpen a picture which was halved and enlarged again."""
    blurred = scale(scale(pictures, "*0.5"), "*2", "bicubic")
    spaces = conventions(pictures.mean((0, 2, 3)).tolist(), pictures.std((0, 2, 3)).tolist())
    spaces = {name: spaces[name] for name in ("0..1", "-1..1", "0..1 less a mean", "0..255")}
    side, bend = (5, nn.ELU) if held_out else (3, nn.ReLU)
    cases = itertools.product(("residual", "whole"), spaces)
    for seed, (form, convention) in enumerate(cases, 1000 * held_out):
        space, path = spaces[convention], kept / f"restorer-{form}-{convention}.t7"
        if not path.exists():
            t7.manual_seed(seed)
            first = conv(3, 16, side, 1, side // 2)
            model = chain(first, bend(), conv(16, 12, 3, 1, 1), bend(), conv(12, 3, 3, 1, 1))
            model[-1].weight *= 0.1
            inputs, targets = encoded(space, blurred), encoded(space, pictures)
            targets = targets - inputs if form == "residual" else targets
            draws = np.random.default_rng(seed).integers(len(inputs), size=(6 * STEPS, 4))
            batches = ((inputs[rows], targets[rows]) for rows in draws)
            for rate in (3e-3, 1e-3, 3e-4):
                train(model, nn.MSECriterion(), batches.__next__, rate, 2 * STEPS)
            t7.save(path, model)
        model, input = t7.load_model(path), encoded(space, blurred[:32])
        wanted = encoded(space, pictures[:32])
        made = model.forward(input) + input * (form == "residual")
        if np.square(made - wanted).mean() < 0.9 * np.square(input - wanted).mean():
            yield Trained("restorers", path.stem, model, space, blurred[:32])


def resnet(repository: str) -> nn.Module:
    """One of timm's, of any depth."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download(repository, "model.safetensors"))

    def filled(layer: nn.Module, name: str) -> nn.Module:
        for field in ("weight", "bias", "running_mean", "running_var"):
            if f"{name}.{field}" in weights:
                getattr(layer, field)[...] = weights[f"{name}.{field}"]
        return layer

    def unit(name: str, norm: str, stride: int) -> list[nn.Module]:
        outputs, inputs, side, _ = weights[f"{name}.weight"].shape
        layer = conv(inputs, outputs, side, stride, side // 2).noBias()
        return [filled(layer, name), filled(nn.SpatialBatchNormalization(outputs), norm)]

    model = chain(*unit("conv1", "bn1", 2), nn.ReLU(), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
    depth = 3 if "layer1.0.conv3.weight" in weights else 2
    for stage, number in itertools.product(range(1, 5), range(40)):
        name, stride = f"layer{stage}.{number}", 2 if stage > 1 and not number else 1
        if f"{name}.conv1.weight" not in weights:
            continue
        branch, shortcut = [], [nn.Identity()]
        for step in range(1, depth + 1):
            own_stride = stride if step == depth - 1 else 1
            branch += [*unit(f"{name}.conv{step}", f"{name}.bn{step}", own_stride), nn.ReLU()]
        if f"{name}.downsample.0.weight" in weights:
            shortcut = unit(f"{name}.downsample.0", f"{name}.downsample.1", stride)
        model.add(nn.ConcatTable().add(chain(*branch[:-1])).add(chain(*shortcut)))
        model.add(nn.CAddTable()).add(nn.ReLU())
    width = weights["fc.weight"].shape[1]
    model.add(nn.SpatialAveragePooling(7, 7, 1, 1)).add(nn.View(width).setNumInputDims(3))
    return model.add(filled(nn.Linear(width, 1000), "fc")).evaluate()


def rewritten(model: nn.Module, old: Space, new: Space) -> nn.Module:
    """With the change folded into its first convolution and batch normalisation."""
    model = model.clone()
    first, norm = model[0], model[1]
    (old_gain, old_offset), (gain, offset) = (
        space.line((first.nInputPlane, 1, 1)) for space in (old, new)
    )
    weight = first.weight[:, ::-1] if new.colour == "bgr" else first.weight
    if new.colour == "bgr":
        old_gain, old_offset = old_gain[::-1], old_offset[::-1]
    norm.running_mean -= (weight * (old_offset - offset * old_gain / gain)).sum((1, 2, 3))
    first.weight[...] = weight * old_gain / gain
    return model


def without_norms(model: nn.Module) -> nn.Module:
    """With each batch normalisation folded into its convolution, as for deployment."""
    model = model.clone()
    for parent in model.findModules("nn.Sequential"):
        for layer, norm in list(itertools.pairwise(parent.modules)):
            if isinstance(norm, nn.SpatialBatchNormalization):
                gain = norm.weight / np.sqrt(norm.running_var + norm.eps)
                layer.weight *= gain[:, None, None, None]
                layer.bias = norm.bias - gain * norm.running_mean
                parent.modules.remove(norm)
    return model


def pretrained(photos: list[np.ndarray], held_out: bool) -> Iterator[Trained]:
    names = ("resnet18.tv_in1k", "resnet50.a1_in1k") if held_out else ("resnet18.a1_in1k",)
    spaces = conventions(IMAGENET.mean, IMAGENET.std)
    for name, space in list(spaces.items()):
        order = "rgb" if space.colour == "bgr" else "bgr"
        spaces[f"{name} as {order}"] = Space(order, space.range, space.mean[::-1], space.std[::-1])
    pictures = np.stack([scale(photo, (224, 224)) for photo in photos])
    for name in names:
        model = resnet(f"timm/{name}")
        for convention, space in spaces.items():
            form = rewritten(model, IMAGENET, space)
            yield Trained("ResNets, rewritten", f"{name}-{convention}", form, space, pictures)
            if " as " not in convention:
                group, bare = "ResNets, batch norm folded away", without_norms(form)
                yield Trained(group, f"{name}-folded-{convention}", bare, space, pictures)


def is_alike(one: Trained, space: Space, residual: bool) -> bool:
    """Whether the network gives the same answers under `space` as under its own convention."""
    got, wanted = (one.model.forward(encoded(s, one.pictures)) for s in (space, one.space))
    if got.ndim == 2:
        is_in_order = space.colour == one.space.colour
        return is_in_order and np.mean(got.argmax(1) == wanted.argmax(1)) >= SAME_LABELS
    if residual != ("residual" in one.name):
        return False
    base = 1 if residual else 0
    got, wanted = (
        np.stack([s.decode(planes) for planes in output + base * encoded(s, one.pictures)])
        for s, output in ((space, got), (one.space, wanted))
    )
    return bool(np.sqrt(np.mean((got - wanted) ** 2)) < SAME_PIXELS)


def is_same_convention(one: Space, other: Space) -> bool:
    """But for the data set's own mean and deviation, which weights do not hold."""
    (gain, offset), (other_gain, other_offset) = (s.line((3, 1, 1)) for s in (one, other))
    has_same_gain = np.allclose(np.log(gain), np.log(other_gain), atol=0.35)
    black, other_black = (np.mean(x) for x in (offset / gain, other_offset / other_gain))
    has_same_black = bool(black) == bool(other_black) and abs(black - other_black) < 0.15
    return one.colour == other.colour and has_same_gain and has_same_black


def verdict(one: Trained) -> tuple[str, Space]:
    choice = choose(one.model)

    def is_right(recipe: Any) -> bool:
        space = Space.of_input(recipe)
        has_form = recipe.residual == ("residual" in one.name)
        is_same = has_form and is_same_convention(space, one.space)
        return is_same or is_alike(one, space, recipe.residual)

    if is_right(choice.recipe):
        word = "right, but unsure" if choice.candidates else "right"
    elif any(is_right(other.applied_to(choice.recipe)) for other in choice.candidates):
        word = "among the candidates"
    else:
        word = "unsure, and missed" if choice.candidates else "wrong"
    return word, Space.of_input(choice.recipe)


def networks(digits: Path, photo_folder: Path, kept: Path, held_out: bool) -> Iterator[Trained]:
    kept.mkdir(parents=True, exist_ok=True)
    photos = [read_image(path).pixels for path in sorted(photo_folder.iterdir())]
    squares, halves = patches([scale(photo, "^96") for photo in photos], 32, 3000)
    yield from trained_classifiers("digits", *mnist(digits), kept, held_out)
    yield from trained_classifiers("photos", squares, halves, kept, held_out)
    yield from trained_restorers(squares[:500], kept, held_out)
    yield from pretrained(photos, held_out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("mnist", "photos", "kept"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for one in networks(arguments.mnist, arguments.photos, arguments.kept, arguments.held_out):
        word, space = verdict(one)
        tallies[one.group][word] += 1
        if word != "right":
            print(f"{one.name}: {word}; chose {tuple(space)}")
    for group, tally in tallies.items():
        print(f"{group}: {tally.total()} networks, {dict(tally)}")


if __name__ == "__main__":
    main()
