"""`t7.compile` against ONNX Runtime and OpenVINO: `python -m benchmarks.compiled [NETWORK...]`."""

import statistics
from functools import partial
from typing import Any

import numpy as np

import t7
from benchmarks import convolution_networks, dense_networks, networks, peers, recurrent
from benchmarks.timing import heading, race, racing_parser, restart_tuned, row
from t7.export import to_onnx
from t7.runtime.nested import leaves

NETWORKS = networks.NETWORKS | dense_networks.NETWORKS | recurrent.NETWORKS
NETWORKS |= convolution_networks.NETWORKS


def on_threads(threads: int, run: peers.Run, x: np.ndarray) -> np.ndarray:
    t7.set_num_threads(threads)
    return run(x)


def contenders_for(model: Any, x: Any, threads: int, precision: str) -> dict[str, Any]:
    theirs, shapes = convolution_networks.without_tables(model), [a.shape for a in leaves(x)]
    file = to_onnx(theirs, shapes, fixed=True).SerializeToString()
    for_ort = recurrent.with_onnx_peepholes(theirs, shapes) or file
    compiled = t7.compile(model, precision=precision)
    contenders = {
        "t7": partial(on_threads, threads, compiled, x),
        "ort": partial(peers.onnx_runtime(for_ort, threads), x),
        "openvino": partial(peers.open_vino(file, threads, precision), x),
        "alone": partial(on_threads, 1, compiled, x),
    }
    ours = next(leaves(contenders["t7"]()))
    for peer in ("ort", "openvino"):
        # Near-ties send a few of ENet's unpooled values to other places.
        error = np.quantile(abs(contenders[peer]() - ours), 0.9) / abs(ours).max()
        assert error < (1e-4 if precision == "float32" else 5e-2), f"{peer} differs by {error}"
    return contenders


def main() -> None:
    parser = racing_parser(__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--batch", type=int)
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 from all three")
    options, ratios = parser.parse_args(), {}
    restart_tuned(options.avx2)
    heading("Network", "t7 ms", "ORT ms", "OpenVINO ms", "Ratio", "Target", "Over 1 thread")
    for name in options.networks or NETWORKS:
        model, x = NETWORKS[name].build(options.batch)
        ms = race(contenders_for(model, x, options.threads, "float32"), options.rounds)
        ratios[name] = min(ms["ort"], ms["openvino"]) / ms["t7"]
        target, scaling = NETWORKS[name].target, f"{ms['alone'] / ms['t7']:.2f}"
        row(name, ms["t7"], ms["ort"], ms["openvino"], f"{ratios[name]:.2f}", target, scaling)
    if families := [ratio for name, ratio in ratios.items() if name not in networks.NETWORKS]:
        mean = f"{statistics.geometric_mean(families):.2f}"
        row(f"geometric mean of the last {len(families)}", "", "", "", mean, 1.5, "")


if __name__ == "__main__":
    main()
