"""`t7.compile` against ONNX Runtime and OpenVINO: `python -m benchmarks.compiled [NETWORK...]`."""

import argparse
from functools import partial

import numpy as np

import t7
from benchmarks import convolution_networks, dense_networks, networks, peers, recurrent
from benchmarks.timing import heading, race, restart_tuned, row
from t7.export import to_onnx
from t7.runtime.nested import leaves

NETWORKS = networks.NETWORKS | dense_networks.NETWORKS | recurrent.NETWORKS
NETWORKS |= convolution_networks.NETWORKS


def on_threads(threads: int, run: peers.Run, x: np.ndarray) -> np.ndarray:
    t7.set_num_threads(threads)
    return run(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    restart_tuned()
    heading("Network", "t7 ms", "ORT ms", "OpenVINO ms", "Ratio", "Target", "Over 1 thread")
    for name in options.networks or NETWORKS:
        model, x = NETWORKS[name].build(options.batch)
        theirs = convolution_networks.without_tables(model)
        file, compiled = (
            to_onnx(theirs, [array.shape for array in leaves(x)], fixed=True).SerializeToString(),
            t7.compile(model, precision=options.precision),
        )
        contenders = {
            "t7": partial(on_threads, options.threads, compiled, x),
            "ort": partial(peers.onnx_runtime(file, options.threads), x),
            "openvino": partial(peers.open_vino(file, options.threads, options.precision), x),
            "alone": partial(on_threads, 1, compiled, x),
        }
        ours = next(leaves(contenders["t7"]()))
        for peer in ("ort", "openvino"):
            # Near-ties send a few of ENet's unpooled values to other places.
            error = np.quantile(abs(contenders[peer]() - ours), 0.9) / abs(ours).max()
            assert error < (1e-4 if options.precision == "float32" else 5e-2), (
                f"{name} differs from {peer} by {error}"
            )
        ms = race(contenders, options.rounds)
        ratio, scaling = min(ms["ort"], ms["openvino"]) / ms["t7"], ms["alone"] / ms["t7"]
        target = NETWORKS[name].target
        row(name, ms["t7"], ms["ort"], ms["openvino"], f"{ratio:.2f}", target, f"{scaling:.2f}")


if __name__ == "__main__":
    main()
