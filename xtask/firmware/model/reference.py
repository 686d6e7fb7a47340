"""Records what TensorFlow Lite Micro's interpreter computes, for the firmware and the tests.

With --check it writes nothing, and fails if a recorded file or the exported model is out of date.
"""

import argparse
import sys
from pathlib import Path

import chain
import export
import numpy as np
from chain import Layer, Quantization

HERE = Path(__file__).resolve().parent
RANDOM_LAYERS = HERE.parents[2] / "stage/tests/dense/tflite-layers.bin"
# The test that reads that file has these sizes too.
LAYERS, ROWS, DEPTH, INPUTS = 16, 16, 6, 32


def random_layer(number: int) -> bytes:
    """A layer, some inputs and the interpreter's outputs, in the order that the test reads them.

    The factors on the sums go from above 1 to 2⁻¹⁰. Those of every third layer are powers of two,
    which make many ties.
    """
    # This generator's stream is the same in every version of NumPy.
    random = np.random.RandomState(number)
    factor = 2.0 ** (1 - number * 11 // LAYERS)

    def draw(count: int) -> np.typing.NDArray[np.float32]:
        values = random.randint(64, 128, count) / 64 if number % 3 else [1] * count
        return np.array(values, np.float32)

    # Sums of about 50 / factor seldom saturate.
    reach = int(np.clip(np.sqrt(60 / factor), 1, 100))
    source = Quantization(draw(1)[0] / np.float32(8), random.randint(-27, 28))
    output = Quantization(draw(1)[0] / np.float32(32), random.randint(-60, 60))
    layer = Layer(
        source,
        random.randint(-reach, reach + 1, (ROWS, DEPTH)).astype(np.int8),
        draw(1 if number % 5 == 0 else ROWS) * np.float32(factor / 4),
        (random.randint(-400, 400, ROWS) / factor / 10).astype(np.int32),
        list(chain.BOUNDS)[number % 4],
        output,
    )
    offsets = random.randint(-reach, reach + 1, (INPUTS, DEPTH))
    inputs = (offsets + source.zero_point).astype(np.int8)
    parts = [
        np.array([source.zero_point, output.zero_point, *layer.range()], np.int8),
        layer.scales().astype("<f8"),
        layer.biases.astype("<i4"),
        layer.weights,
        inputs,
        chain.interpret(chain.write([layer]), inputs),
    ]
    return b"".join(part.tobytes() for part in parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check

    model = HERE / "digits.tflite"
    images = np.fromfile(HERE / "images.bin", np.int8).reshape(-1, 64)
    files = {
        HERE / "scores.bin": chain.interpret(model.read_bytes(), images).tobytes(),
        RANDOM_LAYERS: b"".join(map(random_layer, range(LAYERS))),
    }
    if not check:
        for path, content in files.items():
            path.write_bytes(content)
        return
    files[HERE / "digits.rs"] = export.rust(model).encode()
    stale = [path.name for path, new in files.items() if path.read_bytes() != new]
    if stale:
        sys.exit(f"out of date: {', '.join(stale)}")
    print("The recorded outputs are the interpreter's.")


if __name__ == "__main__":
    main()
