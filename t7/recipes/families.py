"""The marks by which a file shows that it belongs to a well-known family."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from t7.errors import T7Error
from t7.recipes.probing import Signature, input_planes, try_shape
from t7.runtime.module import Module

_DCGAN_NOISE = 100


class Family(NamedTuple):
    recipe: str
    evidence: str
    firm: bool = True
    settings: Mapping[str, Any] = {}
    """Where this network differs from the recipe."""

    is_whitened: bool = False
    """Whether many of the family were trained on whitened pictures."""


def recognise(model: Module, checkpoint: Any) -> Family | None:
    """The family that a file's keys, fields and classes point to."""
    layers = model.listModules()
    classes = {layer.typename.rpartition(".")[2] for layer in layers}
    options = checkpoint.get("opt") if isinstance(checkpoint, dict) else None
    if any(str(name).startswith("w2nn_") for name in vars(model)):
        return Family("waifu2x", "its w2nn_* fields")
    if isinstance(options, dict) and (
        "style_loss_history" in checkpoint or "tanh_constant" in options
    ):
        variant = "-resnet" if str(options.get("preprocessing")) == "resnet" else ""
        return Family(f"fast-neural-style{variant}", "the checkpoint's training options")
    if "TotalVariation" in classes or {"ShaveImage", "Tanh"} <= classes:
        return Family("fast-neural-style", "its ShaveImage or TotalVariation layers")
    if "GenNoise" in classes and input_planes(model) == 6:
        return Family("texture-nets-noise", "its GenNoise layers on six planes")
    if "TVLoss" in classes and input_planes(model) == 3:
        return Family("texture-nets", "its TVLoss layer")
    if "GenNoise" in classes and input_planes(model) == 3:
        return Family("texture-nets-texture", "a network of noise on three planes", False)
    if {"Inception", "Normalize"} <= classes:
        return Family("openface", "its Inception and Normalize layers")
    if {"SpatialMaxUnpooling", "PReLU", "SpatialDilatedConvolution"} <= classes:
        return Family("enet", "its unpooling, PReLU and dilated layers")
    if _has_caffe_names(model) and input_planes(model) == 3:
        return _caffe(model)
    return _first_waifu2x(layers) or _generator(model, layers[-1], classes)


def _weighted(model: Module) -> list[Module]:
    return list(dict.fromkeys(module for module, _ in model._parameter_slots()))


def _caffe(model: Module) -> Family:
    """loadcaffe names the layers of every model that it converts, so the shapes must say which."""
    layers = _weighted(model)
    first, classes = vars(layers[0]), np.shape(vars(layers[-1]).get("weight", ()))[:1]
    window, evidence = (first.get("kW"), first.get("dW")), "its layers' Caffe names"
    is_nin = any(str(vars(layer).get("name")).startswith("cccp") for layer in layers)
    if side := _small_side(model):
        settings: dict[str, Any] = {"size": f"{side}x{side}", "crop": None, "labels": ()}
        # NIN has no Linear: the means of its last planes are its scores.
        settings |= {"output": "labels"} if is_nin else {}
        return Family("loadcaffe", f"a Caffe model for {side}x{side}", False, settings, is_nin)
    if window == (7, 4) and classes in ((2,), (8,)):
        recipe = "loadcaffe-age" if classes == (8,) else "loadcaffe-gender"
        return Family(recipe, f"{evidence} and shapes")
    # NIN and VGG's CNN-F, with 64 planes, begin as AlexNet does, but take 224.
    takes_227 = window[0] == 11 and not is_nin and first.get("nOutputPlane") != 64
    return Family("loadcaffe-alexnet" if takes_227 or window == (7, 4) else "loadcaffe", evidence)


def _small_side(model: Module) -> int | None:
    """The side of a thumbnail that the network sums up in one vector, if it is not ImageNet's."""

    def gives_vector(side: int) -> bool:
        with contextlib.suppress(T7Error):
            outcome = try_shape(model, (2, 3, side, side))
            shape = getattr(outcome.shapes, "shape", (0,))
            return shape[0] == 2 and max(shape[2:], default=1) == 1
        return False

    # A trunk without its classifier also leaves one pixel of a thumbnail.
    sums_up = model.findModules("nn.Linear") or model.findModules("nn.SpatialAveragePooling")
    if not sums_up or gives_vector(224) or gives_vector(227):
        return None
    return next(filter(gives_vector, (32, 28, 48, 64)), None)


def _first_waifu2x(layers: list[Module]) -> Family | None:
    """Files from before May 2016 have no fields: just unpadded convolutions, made flat."""
    names = [layer.typename.rpartition(".")[2].removesuffix("MM") for layer in layers[1:]]
    count = len(names) // 2
    if count < 3 or names != [*(["SpatialConvolution", "LeakyReLU"] * count)[:-1], "View"]:
        return None
    convolutions = [vars(layer) for layer in layers[1::2]]
    if convolutions[0]["nInputPlane"] != convolutions[-1]["nOutputPlane"] or any(
        one.get("padW") or one.get("dW", 1) != 1 for one in convolutions
    ):
        return None
    border = sum(one["kW"] - 1 for one in convolutions) // 2
    return Family("waifu2x", "its unpadded convolutions and flat output", True, {"border": border})


def _has_caffe_names(model: Module) -> bool:
    names = [vars(child).get("name") for _, child in model._children()]
    is_named = [isinstance(name, str) for name in names]
    return 2 * sum(is_named) > len(names) and str(names[0]).startswith("conv")


def _generator(model: Module, last: Module, classes: set[str]) -> Family | None:
    """These save bare networks of ordinary layers, so the evidence is never firm."""
    if not last.typename.endswith(".Tanh") or "SpatialFullConvolution" not in classes:
        return None
    layers = _weighted(model)
    first, planes = vars(layers[0]), input_planes(model) or 0
    made = vars(layers[-1]).get("nOutputPlane")
    if "FullConvolution" in layers[0].typename:
        # A decoder of feature maps enlarges them from the start; a generator first makes one.
        if planes <= 3 or first.get("kW") == 1 or first.get("dW") != 1 or first.get("padW"):
            return None
        # A decoder of codes can look the same, and is meant for evaluate mode.
        settings = {"batch_statistics": planes == _DCGAN_NOISE}
        return Family("dcgan", "a generator that starts from a vector", False, settings)
    if "gModule" not in classes or planes not in (1, 3):
        return None
    colours = {"colour": "y"} if planes == 1 else {}
    colours |= {} if made == planes else {"output_colour": "y" if made == 1 else "bgr"}
    if "InstanceNormalization" in classes:
        evidence = "a graph with InstanceNormalization that ends in Tanh"
        return Family("cyclegan", evidence, False, colours)
    if (planes, made) == (1, 2):
        return Family("pix2pix-colour", "a graph from one plane to two that ends in Tanh", False)
    return Family("pix2pix", "an encoder-decoder graph that ends in Tanh", False, colours)


def guess(model: Module, stated: Mapping[str, Any], signature: Signature) -> Family | None:
    """The family that a model of ordinary layers most likely has, given what it takes and gives."""
    (channels, side, _), output = signature.sample, signature.output
    if {"mean", "std"} <= stated.keys() and channels == 1 and output == signature.sample:
        return Family("sketch", "a grey network with a mean and std", firm=False)
    is_residual = any(map(model.findModules, ("nn.CAddTable", "nn.Concat", "nn.JoinTable")))
    is_resnet = is_residual and bool(model.findModules("nn.SpatialBatchNormalization"))
    if channels == 3 and output is not None and len(output) == 1 and is_resnet:
        if side == 224:
            return Family("fb-resnet", "a residual network for 224x224", firm=False)
        if side == 32 and output[0] in (10, 100) and "mean" not in stated:
            if _is_wide(model):  # Its data may as well be SVHN, so its classes have no names.
                evidence = "a wide residual network for 32x32"
                return Family(f"cifar{output[0]}", evidence, False, {"labels": ()}, True)
            return Family(f"cifar{output[0]}", "a residual network for 32x32", firm=False)
    if output is None and model.findModules("nn.SpatialUpSamplingNearest") and is_resnet:
        heat_maps = signature.outcome.shapes[-1]
        if getattr(heat_maps, "shape", ())[1:] == (16, side // 4, side // 4):
            return Family("hourglass", "a list of 16 heat maps at a quarter size", firm=False)
    return None


def _is_wide(model: Module) -> bool:
    """As in wide-residual-networks: normalised before each convolution, and widened at once."""
    layers = [vars(layer) for layer in _weighted(model)]
    planes = [one["nOutputPlane"] for one in layers if "nOutputPlane" in one]
    # The first convolution is followed by a block, and not by a normalisation of its own.
    second = [child for _, child in model._children()][1:2]
    starts_with_block = any(child._children() for child in second)
    is_summed = bool(model.findModules("nn.CAddTable"))
    return is_summed and starts_with_block and len(planes) > 2 and planes[1] > planes[0]


def suggestions(kind: str, signature: Signature) -> tuple[str, ...]:
    """The recipes that might fit a model which nothing identifies."""
    (channels, _, side), output = signature.sample, signature.output or (0,)
    match kind, channels, side, output[0]:
        case "picture", _, _, _ if output[-1] > side:
            return ()  # The families that enlarge by themselves take 0..1 too.
        case "picture", 1, _, _:
            return "vdsr", "sketch", "waifu2x"
        case "picture", 3, _, _:
            return "vdsr", "pix2pix", "cyclegan", "fast-neural-style", "texture-nets", "waifu2x"
        case "labels", 1, _, 10:
            return "mnist", "mnist-bytes"
        case "labels", 3, 32, 10 | 100:
            return (f"cifar{output[0]}",)
        case "labels", 3, 227, _:
            return ("loadcaffe-alexnet",)
        case "labels" | "array", 3, 224, _:
            return "fb-resnet", "loadcaffe"
        case "array", 3, 96, _:
            return ("openface",)
        case "mask", 3, _, _:
            return "enet", "hourglass"
    return ()
