"""bfloat16 against OpenVINO's default: `python -m benchmarks.bfloat16 [PHOTO...] [--enet FILE]`.

With photos it also gives the error on trained weights, which needs `pip install huggingface_hub`.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import t7
from benchmarks import peers
from benchmarks.compiled import NETWORKS, contenders_for
from benchmarks.timing import heading, race, racing_parser, restart_tuned, row
from t7 import image
from t7.export import to_onnx

TARGETS = {"resnet18": 1, "resnet50": 1, "vgg16": 1.3, "vgg_7": 1.3, "style": 1.2}
_MEAN, _DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def trained_resnet(name: str) -> Any:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    names = sorted(key.removesuffix(".weight") for key in weights if key.endswith(".weight"))
    model = NETWORKS[name].build()[0]
    for kind, rank in (("SpatialConvolution", 4), ("SpatialBatchNormalization", 1), ("Linear", 2)):
        alike = [name for name in names if weights[f"{name}.weight"].ndim == rank]
        for layer, prefix in zip(model.findModules(f"nn.{kind}"), alike, strict=True):
            for field in ("weight", "bias", "running_mean", "running_var"):
                if f"{prefix}.{field}" in weights:
                    getattr(layer, field)[...] = weights[f"{prefix}.{field}"]
    return model


def trained(photos: list[str], enet: str | None) -> Iterator[tuple[str, Any, list[np.ndarray]]]:
    def scaled(width: int, height: int) -> list[np.ndarray]:
        return [image.scale(image.load(path, 3), width, height)[None] for path in photos]

    corners = list(itertools.product(range(0, 97, 24), repeat=2))
    wholes = [(x - _MEAN) / _DEVIATION for x in scaled(320, 320)]
    crops = [whole[..., y : y + 224, x : x + 224].copy() for whole in wholes for y, x in corners]
    for name in ("resnet18", "resnet50"):
        yield name, trained_resnet(name), crops
    if enet:
        yield "enet", t7.load_model(enet), scaled(1024, 512)


def errors(run: peers.Run, inputs: list[np.ndarray], exact: np.ndarray) -> list[str]:
    """The root mean square over that of the outputs, and the share of classes that change."""
    outputs = np.concatenate([run(x).copy() for x in inputs])
    error = np.sqrt(np.mean((outputs - exact) ** 2) / np.mean(exact**2))
    return [f"{error:.2%}", f"{np.mean(outputs.argmax(1) != exact.argmax(1)):.2%}"]


def main() -> None:
    parser = racing_parser(__doc__)
    parser.add_argument("photos", nargs="*", metavar="PHOTO")
    parser.add_argument("--enet", metavar="FILE", help="the released network for Cityscapes")
    options = parser.parse_args()
    restart_tuned()
    heading("Network", "t7 ms", "OpenVINO ms", "Ratio", "Target")
    for name, target in TARGETS.items():
        contenders = contenders_for(*NETWORKS[name].build(), options.threads, "bfloat16")
        ours, theirs = race({k: contenders[k] for k in ("t7", "openvino")}, options.rounds).values()
        row(name, ours, theirs, f"{theirs / ours:.2f}", target)
    if not options.photos:
        return
    heading("Network", "t7's error", "Classes changed", "OpenVINO's error", "Classes changed")
    for name, model, inputs in trained(options.photos, options.enet):
        file = to_onnx(model, [inputs[0].shape], fixed=True).SerializeToString()
        measure = partial(errors, inputs=inputs, exact=np.concatenate(list(map(model, inputs))))
        theirs = peers.open_vino(file, options.threads, "bfloat16")
        row(name, *measure(t7.compile(model, precision="bfloat16")), *measure(theirs))


if __name__ == "__main__":
    main()
