"""The marks by which a file shows that it belongs to a well-known family."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from t7.recipes.probing import Signature, input_planes
from t7.runtime.module import Module


class Family(NamedTuple):
    recipe: str
    evidence: str
    firm: bool = True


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
        is_alexnet = next(vars(module).get("kW") for module, _ in model._parameter_slots()) == 11
        return Family("loadcaffe-alexnet" if is_alexnet else "loadcaffe", "its layers' Caffe names")
    return _generator(model, layers[-1], classes)


def _has_caffe_names(model: Module) -> bool:
    names = [vars(child).get("name") for _, child in model._children()]
    is_named = [isinstance(name, str) for name in names]
    return 2 * sum(is_named) > len(names) and str(names[0]).startswith("conv")


def _generator(model: Module, last: Module, classes: set[str]) -> Family | None:
    """These save bare networks of ordinary layers, so the evidence is never firm."""
    if not last.typename.endswith(".Tanh") or "SpatialFullConvolution" not in classes:
        return None
    first = next(module for module, _ in model._parameter_slots())
    if "FullConvolution" in first.typename and (input_planes(model) or 0) > 3:
        return Family("dcgan", "a generator that starts from a vector", firm=False)
    if "gModule" in classes and "InstanceNormalization" in classes:
        return Family("cyclegan", "a graph with InstanceNormalization that ends in Tanh", False)
    if "gModule" in classes and input_planes(model) == 3:
        return Family("pix2pix", "an encoder-decoder graph that ends in Tanh", firm=False)
    return None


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
            return Family(f"cifar{output[0]}", "a residual network for 32x32", firm=False)
    if output is None and model.findModules("nn.SpatialUpSamplingNearest") and is_resnet:
        heat_maps = signature.outcome.shapes[-1]
        if getattr(heat_maps, "shape", ())[1:] == (16, side // 4, side // 4):
            return Family("hourglass", "a list of 16 heat maps at a quarter size", firm=False)
    return None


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
