"""Trains, prunes and quantises the example network. It writes digits.tflite and the test images.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, 1998), as scikit-learn ships it: 1,797 images of 8×8 pixels, with its labels.
"""

from pathlib import Path

import chain
import numpy as np
from chain import Layer, Quantization
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Reals = NDArray[np.float64]

HERE = Path(__file__).parent
HIDDEN, CLASSES = 32, 10
# Every fifth image is kept out of the training.
HELD_OUT = slice(None, None, 5)
# The share of the second layer's weights that is left, after each round of training.
KEPT = [0.7, 0.5, 0.35, 0.25, 0.25]
STEPS, RATE, MOMENTUM, DECAY = 1500, 0.1, 0.9, 1e-4


def forward(parameters: list[Reals], images: Reals) -> tuple[Reals, Reals]:
    """The hidden values, after ReLU6, and the scores."""
    first, first_biases, second, second_biases = parameters
    hidden = np.clip(images @ first.T + first_biases, 0, 6)
    return hidden, hidden @ second.T + second_biases


def gradients(
    parameters: list[Reals], images: Reals, labels: NDArray[np.int64]
) -> list[Reals]:
    """Those of the mean cross-entropy."""
    hidden, scores = forward(parameters, images)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    late = odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]
    late /= len(images)
    early = late @ parameters[2] * ((hidden > 0) & (hidden < 6))
    return [early.T @ images, early.sum(axis=0), late.T @ hidden, late.sum(axis=0)]


def train(images: Reals, labels: NDArray[np.int64]) -> list[Reals]:
    """Gradient descent, in rounds that each drop the second layer's smallest weights."""
    random = np.random.default_rng(0)
    shapes = [(HIDDEN, images.shape[1]), (HIDDEN,), (CLASSES, HIDDEN), (CLASSES,)]
    parameters = [random.normal(0, 0.2, shape) for shape in shapes]
    mask = np.ones((CLASSES, HIDDEN), bool)
    for kept in KEPT:
        speeds = [np.zeros(shape) for shape in shapes]
        for _ in range(STEPS):
            slopes = gradients(parameters, images, labels)
            for values, speed, slope in zip(parameters, speeds, slopes, strict=True):
                speed[...] = MOMENTUM * speed + slope + DECAY * values
                values -= RATE * speed
            parameters[2] *= mask
        sizes = np.abs(parameters[2])
        mask = sizes >= np.quantile(sizes, 1 - kept)
    return parameters


def covering(values: Reals) -> Quantization:
    """The 256 steps that span the values and zero."""
    least, most = min(values.min(), 0), max(values.max(), 0)
    scale = np.float32((most - least) / 255)
    return Quantization(scale, round(-128 - least / scale))


def quantized(
    weights: Reals, biases: Reals, inputs: Reals, activation: int, outputs: Reals
) -> Layer:
    """The layer with a scale for each row, calibrated on these inputs and outputs."""
    source = covering(inputs)
    # A unit that the pruning has cut off decays to nothing, and needs a floor under its scale.
    scales = (np.abs(weights).max(axis=1).clip(min=1e-2) / 127).astype(np.float32)
    return Layer(
        source,
        np.round(weights / scales[:, np.newaxis]).astype(np.int8),
        scales,
        np.round(biases / (scales * source.scale)).astype(np.int32),
        activation,
        covering(outputs),
    )


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = pixels / 16
    seen, seen_labels = (np.delete(all, HELD_OUT, axis=0) for all in (images, labels))
    parameters = train(seen, seen_labels)
    first, first_biases, second, second_biases = parameters
    hidden, scores = forward(parameters, seen)
    layers = [
        quantized(first, first_biases, seen, chain.RELU6, hidden),
        quantized(second, second_biases, hidden, chain.NONE, scores),
    ]
    file, tests = chain.write(layers), layers[0].input.quantize(images[HELD_OUT])
    (HERE / "digits.tflite").write_bytes(file)
    tests.tofile(HERE / "images.bin")
    labels[HELD_OUT].astype(np.uint8).tofile(HERE / "labels.bin")

    real = forward(parameters, images[HELD_OUT])[1]
    interpreted = chain.interpret(file, tests).astype(np.float64)
    for name, outputs in [("f64", real), ("int8", interpreted)]:
        right = np.sum(outputs.argmax(axis=1) == labels[HELD_OUT])
        print(f"{name}: {right} of {len(tests)} held-out images are right")


if __name__ == "__main__":
    main()
