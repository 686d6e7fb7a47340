"""Times quantised products in tilewise and in ggml, each in a process of its own, and prints the ratios."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

# Where each format's f16 scales are in its blocks.
FORMATS = {"Q8_0": [0], "Q4_0": [0], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}


def write_weights(file: str, name: str, size: str) -> int:
    """Writes random blocks with scales of a usual size, and returns their bytes."""
    kind, (channels, depth) = gguf.GGMLQuantizationType[name], map(int, size.split("x"))
    weights, length = gguf.GGML_QUANT_SIZES[kind]
    noise = np.random.default_rng(1).bytes(channels * depth // weights * length)
    blocks = np.frombuffer(noise, np.uint8).reshape(-1, length).copy()
    if name == "Q8_0":
        # ggml's quantiser never writes -128, and some of its kernels rely on that.
        blocks[blocks == 128] = 0
    for offset in FORMATS[name]:
        blocks[:, offset : offset + 2] = np.array([0.001], np.float16).view(np.uint8)
    writer = gguf.GGUFWriter(file, "none")
    writer.add_tensor("weights", blocks.reshape(channels, -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return blocks.nbytes


def compare(options: argparse.Namespace, device: str, files: dict[str, int]) -> None:
    precision = options.precision
    ggml = [sys.executable, str(Path(__file__).with_name("ggml.py"))]
    commands = [[options.program, device, precision], [*ggml, device, options.ggml]]
    runs = [
        subprocess.check_output([*command, ",".join(options.rows), *files]).split()
        for command in commands * options.rounds
    ]
    ours, theirs = np.median(
        np.array(runs, float).reshape(options.rounds, 2, len(files), -1), axis=0
    )
    print(f"\n{device}, {precision}: µs in tilewise / in ggml, for each number of rows")
    print("| Weights |", " | ".join(options.rows), "| GB/s, first column |")
    for (file, size), own, peer in zip(files.items(), ours, theirs, strict=True):
        cells = (
            f"{1e6 * a:.0f} / {1e6 * b:.0f}" for a, b in zip(own, peer, strict=True)
        )
        print(
            f"| {Path(file).stem} |",
            " | ".join(cells),
            f"| {1e-9 * size / own[0]:.0f} |",
        )
    means = np.exp(np.log(theirs / ours).mean(axis=0))
    print(
        "| Geometric mean |",
        " | ".join(f"{mean:.2f}" for mean in means),
        "| |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument(
        "ggml", help="the folder of libggml-base, and of libggml-cpu or -vulkan"
    )
    parser.add_argument(
        "--devices", nargs="+", default=["1"], help="threads, or vulkan"
    )
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--sizes", nargs="+", default=["14336x4096", "4096x4096"])
    parser.add_argument("--rows", nargs="+", default=["1", "4", "8", "32", "512"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for size, name in itertools.product(options.sizes, options.formats):
            file = f"{folder}/{name} {size}.gguf"
            files[file] = write_weights(file, name, size)
        for device in options.devices:
            compare(options, device, files)


if __name__ == "__main__":
    main()
