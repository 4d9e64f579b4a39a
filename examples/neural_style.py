"""Paint a photo in the style of a picture by moving its pixels, as Gatys et al. (2015) do.

python examples/neural_style.py vgg19.t7 photo.jpg style.jpg painted.png

The network is a VGG as loadcaffe saves it, which takes BGR in 0..255 less the means.
"""

import argparse

import numpy as np
from PIL import Image, ImageOps

import t7
from t7 import nn

MEANS = np.float32([103.939, 116.779, 123.68])
CONTENT_WEIGHT, STYLE_WEIGHT, SMOOTHNESS = 5, 100, 1e-3

parser = argparse.ArgumentParser()
for name in ("network", "photo", "style", "output"):
    parser.add_argument(name)
parser.add_argument("--size", type=int, default=512, help="the longer side")
parser.add_argument("--steps", type=int, default=300)
# Counted from 1. In VGG-19 these are relu4_2, and the first of each of the five blocks.
parser.add_argument("--content-relus", type=int, nargs="+", default=[10])
parser.add_argument("--style-relus", type=int, nargs="+", default=[1, 3, 5, 9, 13])
options = parser.parse_args()


def read(path):
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.float32(ImageOps.contain(picture, (options.size, options.size)))
    return (pixels[..., ::-1] - MEANS).transpose(2, 0, 1)[None].copy()


def tapped(layers, taps):
    """A network that gives a table: what each (position, reader) reads after that layer."""
    (position, reader), *later = taps
    branches = nn.ConcatTable().add(reader)
    if later:
        branches.add(tapped(layers[position:], [(at - position, one) for at, one in later]))
    network = nn.Sequential()
    for layer in [*layers[:position], branches, nn.FlattenTable()]:
        network.add(layer)
    return network


layers = t7.load_model(options.network).modules
relus = [at for at, layer in enumerate(layers, 1) if layer.typename.endswith("ReLU")]
photo, style = read(options.photo), read(options.style)
terms = [(relus[n - 1], nn.Identity(), photo, CONTENT_WEIGHT) for n in options.content_relus]
terms += [(relus[n - 1], nn.GramMatrix(), style, STYLE_WEIGHT) for n in options.style_relus]
terms.sort(key=lambda term: term[0])

network = nn.Sequential().add(nn.TVLoss(SMOOTHNESS))
network.add(tapped(layers, [term[:2] for term in terms])).evaluate().freeze()
criterion, targets = nn.ParallelCriterion(), []
for number, (_, _, source, weight) in enumerate(terms):
    criterion.add(nn.MSECriterion(), weight)
    targets.append(network.forward(source)[number])


def feval(pixels):
    features = network.forward(pixels)
    loss = criterion.forward(features, targets)
    return loss, network.backward(pixels, criterion.backward(features, targets))


def halving(feval, pixels, length, direction, before, *_):
    """A line search. The full step nearly always serves, but a rare one would wreck the picture."""
    for tries in range(1, 21):
        moved = pixels + length * direction
        loss, gradient = feval(moved)
        if loss < 1.01 * before or tries == 20:
            return loss, gradient, moved, length, tries
        length /= 2


config = {"maxIter": options.steps, "tolX": -1, "tolFun": -1, "lineSearch": halving}
painted, losses = t7.optim.lbfgs(feval, photo.copy(), config)
print(f"loss {losses[0]:.6g} to {losses[-1]:.6g}")
pixels = (painted[0].transpose(1, 2, 0) + MEANS)[..., ::-1]
Image.fromarray(np.uint8(pixels.clip(0, 255).round())).save(options.output)
