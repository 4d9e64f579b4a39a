"""What a file says about its own recipe: stored numbers, and the marks of a well-known family."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from t7.recipes.probing import Signature, input_planes
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.module import Module


class Family(NamedTuple):
    recipe: str
    evidence: str
    firm: bool = True


def recognise(model: Module, checkpoint: Mapping[Any, Any]) -> Family | None:
    """The family that a file's keys, fields and classes point to."""
    layers = model.listModules()
    classes = {layer.typename.rpartition(".")[2] for layer in layers}
    options = checkpoint.get("opt")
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
        is_alexnet = next(vars(module).get("kW") for module, _ in model.parameter_slots()) == 11
        return Family("loadcaffe-alexnet" if is_alexnet else "loadcaffe", "its layers' Caffe names")
    return _generator(model, layers[-1], classes)


def _has_caffe_names(model: Module) -> bool:
    names = [vars(child).get("name") for _, child in model.children()]
    is_named = [isinstance(name, str) for name in names]
    return 2 * sum(is_named) > len(names) and str(names[0]).startswith("conv")


def _generator(model: Module, last: Module, classes: set[str]) -> Family | None:
    """These save bare networks of ordinary layers, so the evidence is never firm."""
    if not last.typename.endswith(".Tanh") or "SpatialFullConvolution" not in classes:
        return None
    first = next(module for module, _ in model.parameter_slots())
    if "FullConvolution" in first.typename and (input_planes(model) or 0) > 3:
        return Family("dcgan", "a generator that starts from a vector", firm=False)
    if "gModule" in classes and "InstanceNormalization" in classes:
        return Family("cyclegan", "a graph with InstanceNormalization that ends in Tanh", False)
    if "gModule" in classes and input_planes(model) == 3:
        return Family("pix2pix", "an encoder-decoder graph that ends in Tanh", firm=False)
    return None


def guess(model: Module, checkpoint: Mapping[Any, Any], signature: Signature) -> Family | None:
    """The family that a model of ordinary layers most likely has, given what it takes and gives."""
    (channels, side, _), output = signature.sample, signature.output
    if "mean" in checkpoint:
        is_sketch = "std" in checkpoint and channels == 1 and output == signature.sample
        return Family("sketch", "a grey network with a mean and std", False) if is_sketch else None
    is_residual = any(map(model.findModules, ("nn.CAddTable", "nn.Concat", "nn.JoinTable")))
    is_resnet = is_residual and bool(model.findModules("nn.SpatialBatchNormalization"))
    if channels == 3 and output is not None and len(output) == 1 and is_resnet:
        if side == 224:
            return Family("fb-resnet", "a residual classifier for 224x224", firm=False)
        if side == 32 and output[0] in (10, 100):
            return Family(f"cifar{output[0]}", "a residual classifier for 32x32", firm=False)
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


def stated_settings(
    model: Module, checkpoint: Mapping[Any, Any], recipe: Recipe
) -> tuple[dict[str, Any], list[str]]:
    """The settings that the file gives where the recipe has none, and the fields that gave them."""
    settings: dict[str, Any] = {}
    used = []
    defaults = Recipe()
    if (recipe.range, recipe.mean, recipe.std) == (defaults.range, defaults.mean, defaults.std):
        used += [name for name in ("mean", "std") if name in checkpoint]
        settings |= {name: _per_channel(checkpoint[name], name) for name in used}
        if any(np.abs(numbers).max() > 2 for numbers in settings.values()):
            settings["range"] = 0, 255
    if "inputSize" in checkpoint and not (recipe.size or recipe.crop):
        used.append("inputSize")
        settings |= _input_size(checkpoint["inputSize"])
    if isinstance(checkpoint.get("classes"), list | np.ndarray):
        used.append("classes")
        settings["labels"] = checkpoint["classes"]
    if recipe.name == "waifu2x" and "w2nn_offset" in vars(model):
        used.append("w2nn_* fields")
        settings |= _waifu2x(model)
    return settings, used


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not numbers.size or not np.isfinite(numbers).all():
        raise RecipeError(f"the file's {name} is not numbers; give the setting with a flag")
    return numbers


def _per_channel(value: Any, name: str) -> np.ndarray:
    """A mean picture, as some checkpoints hold, counts by its average in each channel."""
    numbers = _numbers(value, name).squeeze()
    if numbers.ndim and len(numbers) == 3:
        return numbers.reshape(3, -1).mean(axis=1)
    return numbers.mean(keepdims=True).ravel()


def _input_size(value: Any) -> dict[str, Any]:
    """From a side, {H, W} or {C, H, W}."""
    sides = _numbers(value, "inputSize").ravel()
    height, width = sides[-2:] if len(sides) > 1 else sides[[0, 0]]
    return {"size": f"{width:.0f}x{height:.0f}"}


def _waifu2x(model: Module) -> dict[str, Any]:
    fields = vars(model)

    def number(name: str, default: int) -> int:
        return int(_numbers(fields.get(f"w2nn_{name}", default), f"w2nn_{name}").flat[0])

    scale = max(number("scale_factor", 1), 1)
    settings = {"scale": scale, "border": math.ceil(number("offset", 0) / scale)}
    standardize = fields.get("w2nn_gcn") is True
    # Where the result depends on the tile, it must be the one that waifu2x uses.
    has_fixed_tile = "w2nn_input_size" in fields or "w2nn_valid_input_size" in fields
    if standardize or has_fixed_tile or model.findModules("w2nn.ScaleTable"):
        return settings | {"tile": number("input_size", 128), "standardize": standardize}
    return settings
