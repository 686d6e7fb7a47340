"""A chain of fully connected int8 layers, as a TensorFlow Lite file and in its interpreter."""

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

Bytes = NDArray[np.int8]

NONE = schema.ActivationFunctionType.NONE
RELU = schema.ActivationFunctionType.RELU
RELU6 = schema.ActivationFunctionType.RELU6
RELU_N1_TO_1 = schema.ActivationFunctionType.RELU_N1_TO_1

# The real values that each fused activation lets through.
BOUNDS = {
    NONE: (-np.inf, np.inf),
    RELU: (0.0, np.inf),
    RELU6: (0.0, 6.0),
    RELU_N1_TO_1: (-1.0, 1.0),
}


class UnsupportedModel(Exception):
    """The file holds something other than a chain of fully connected int8 layers."""


@dataclass
class Quantization:
    """A byte `q` stands for `scale * (q - zero_point)`."""

    scale: np.float32
    zero_point: int

    def quantize(self, values: NDArray[Any]) -> Bytes:
        """The nearest bytes, with halves away from zero."""
        steps = (values.astype(np.float32) / self.scale).astype(np.float64)
        nearest = np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point
        result: Bytes = np.clip(nearest, -128, 127).astype(np.int8)
        return result


@dataclass
class Layer:
    """`output = activation(weights @ input + biases)`, with one weight scale or one a row."""

    input: Quantization
    weights: Bytes
    weight_scales: NDArray[np.float32]
    biases: NDArray[np.int32]
    activation: int
    output: Quantization

    def scales(self) -> NDArray[np.float64]:
        """What a sum of each row is multiplied by, rounded where the interpreter rounds it."""
        sums = self.weight_scales.astype(np.float64) * np.float64(self.input.scale)
        if len(sums) == 1:
            sums = sums.astype(np.float32).astype(np.float64)
        scales = sums / np.float64(self.output.scale)
        return np.broadcast_to(scales, len(self.weights))

    def range(self) -> Bytes:
        """The least and the greatest output."""
        return self.output.quantize(np.array(BOUNDS[self.activation]))


def write(layers: list[Layer]) -> bytes:
    """The `.tflite` file of the layers, for one input at a time."""
    graph = schema.SubGraphT(tensors=[], operators=[])
    buffers = [schema.BufferT()]

    def tensor(
        shape: tuple[int, ...], scales: Any, zero: int = 0, data: Any = None
    ) -> int:
        scales = np.atleast_1d(scales)
        is_bias = data is not None and data.dtype == np.int32
        if data is not None:
            buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)))
        graph.tensors.append(
            schema.TensorT(
                shape=list(shape),
                type=schema.TensorType.INT32 if is_bias else schema.TensorType.INT8,
                buffer=0 if data is None else len(buffers) - 1,
                quantization=schema.QuantizationParametersT(
                    scale=scales, zeroPoint=[zero] * len(scales)
                ),
            )
        )
        return len(graph.tensors) - 1

    first = layers[0]
    last = tensor(
        (1, first.weights.shape[1]), first.input.scale, first.input.zero_point
    )
    graph.inputs = [last]
    for layer in layers:
        scales, output = layer.weight_scales, layer.output
        inputs = [
            last,
            tensor(layer.weights.shape, scales, data=layer.weights),
            tensor(layer.biases.shape, scales * layer.input.scale, data=layer.biases),
        ]
        last = tensor((1, len(layer.weights)), output.scale, output.zero_point)
        operator = schema.OperatorT(inputs=inputs, outputs=[last])
        operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
        operator.builtinOptions = schema.FullyConnectedOptionsT(layer.activation)
        graph.operators.append(operator)
    graph.outputs = [last]

    code = schema.BuiltinOperator.FULLY_CONNECTED
    codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)]
    model = schema.ModelT(
        version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def read(file: bytes) -> list[Layer]:
    """The layers of a `.tflite` file."""
    if file[4:8] != b"TFL3":
        raise UnsupportedModel("it is not a TensorFlow Lite file")
    model = schema.ModelT.InitFromPackedBuf(file)
    graph = model.subgraphs[0]

    def quantization(tensor: Any) -> Quantization:
        parameters = tensor.quantization
        return Quantization(
            np.float32(parameters.scale[0]), int(parameters.zeroPoint[0])
        )

    def data(tensor: Any, dtype: str) -> NDArray[Any]:
        stored = model.buffers[tensor.buffer].data
        if stored is None or tensor.sparsity is not None:
            raise UnsupportedModel(f"tensor {tensor.name} is not a dense constant")
        return np.frombuffer(bytes(stored), dtype).reshape(tensor.shape)

    layers, last = [], graph.inputs[0]
    for number, operator in enumerate(graph.operators):
        code = model.operatorCodes[operator.opcodeIndex]
        kind = runtime.get_builtin_code_from_operator_code(code)
        if kind != schema.BuiltinOperator.FULLY_CONNECTED:
            names = {v: name for name, v in vars(schema.BuiltinOperator).items()}
            raise UnsupportedModel(f"operator {number} is {names.get(kind, kind)}")
        if operator.inputs[0] != last:
            raise UnsupportedModel(f"operator {number} does not follow the one before")
        last = operator.outputs[0]
        source, weights, *bias = (graph.tensors[i] for i in operator.inputs if i >= 0)
        output = graph.tensors[last]
        if {source.type, weights.type, output.type} != {schema.TensorType.INT8}:
            raise UnsupportedModel(f"operator {number} is not all int8")
        if np.any(weights.quantization.zeroPoint):
            raise UnsupportedModel(f"operator {number}'s weights have a zero point")
        activation = getattr(operator.builtinOptions, "fusedActivationFunction", NONE)
        if activation not in BOUNDS:
            raise UnsupportedModel(f"operator {number} has the activation {activation}")
        layers.append(
            Layer(
                quantization(source),
                data(weights, "i1"),
                np.asarray(weights.quantization.scale, np.float32),
                data(bias[0], "<i4") if bias else np.zeros(weights.shape[0], np.int32),
                activation,
                quantization(output),
            )
        )
    return layers


def interpret(file: bytes, inputs: Bytes) -> Bytes:
    """What TensorFlow Lite Micro's interpreter makes of each row of `inputs`."""
    interpreter = runtime.Interpreter.from_bytes(file, arena_size=1 << 20)
    outputs = []
    for row in inputs:
        interpreter.set_input(row[np.newaxis], 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0)[0].copy())
    return np.array(outputs, np.int8)
