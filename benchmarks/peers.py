"""ONNX Runtime and OpenVINO, without telemetry."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub that sends nothing

Run = Callable[[np.ndarray], np.ndarray]


def _listed(input: np.ndarray | list[np.ndarray]) -> list[np.ndarray]:
    return input if isinstance(input, list) else [input]


def onnx_runtime(file: bytes | Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [input.name for input in session.get_inputs()]
    return lambda x: session.run(None, dict(zip(names, _listed(x), strict=True)))[0]


def open_vino(file: bytes, threads: int, precision: str = "float32") -> Run:
    import openvino

    core = openvino.Core()
    options = {
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(core.read_model(file), "CPU", options).create_infer_request()
    return lambda x: request.infer(_listed(x), share_inputs=True, share_outputs=True)[0]
