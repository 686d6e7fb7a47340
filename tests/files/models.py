"""The side of the tests of GGUF and GPT-2 that the gguf package and NumPy play.

write FOLDER     writes m.gguf, and what each of its tensors decodes to as NAME.npy
check FOLDER     checks the tensors that tilewise has added to m.gguf, and that the rest is unchanged
gpt2 FOLDER      writes a small random checkpoint, and prints the tokens that follow 5, 3 and 9
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Array = NDArray[Any]
TYPES = gguf.GGMLQuantizationType.__members__


def write(folder: Path) -> None:
    random, writer = (
        np.random.default_rng(1),
        gguf.GGUFWriter(folder / "m.gguf", "none"),
    )
    writer.add_custom_alignment(64)
    writer.add_array("words", ["a", "", "ünï"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float64("number", 0.5)
    for name in ("Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "BF16", "F16", "Q2_K"):
        weights, length = gguf.GGML_QUANT_SIZES[TYPES[name]]
        blocks = random.integers(256, size=(3, 512 // weights, length), dtype=np.uint8)
        # No scale, and no 16-bit value, is infinite or NaN.
        blocks[
            ..., {"Q6_K": [209], "Q2_K": [81, 83]}.get(name, [1, 3][: length // 2])
        ] &= 0xBF
        writer.add_tensor(name, blocks.reshape(3, -1), raw_dtype=TYPES[name])
        np.save(
            folder / name, gguf.quants.dequantize(blocks.reshape(3, -1), TYPES[name])
        )
    writer.add_tensor("cube", cube := np.arange(24, dtype=np.float32).reshape(2, 3, 4))
    np.save(folder / "cube", cube)
    np.save(
        folder / "values", (random.standard_normal((5, 96)) ** 3).astype(np.float32)
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def check(folder: Path) -> None:
    reader, values = gguf.GGUFReader(folder / "m.gguf"), np.load(folder / "values.npy")
    assert reader.fields["words"].contents() == ["a", "", "ünï"]
    for tensor in reader.tensors:
        if tensor.name.startswith("new"):
            assert np.array_equal(
                tensor.data, gguf.quants.quantize(values, tensor.tensor_type)
            )
        else:
            decoded = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
            assert np.array_equal(decoded, np.load(folder / f"{tensor.name}.npy"))
    print(*(f"{tensor.name}:{tensor.tensor_type.name}" for tensor in reader.tensors))


def gpt2(folder: Path) -> None:
    random, width, heads, layers = np.random.default_rng(2), 64, 4, 2
    shapes = {"wte.weight": (50, width), "wpe.weight": (16, width)}
    parts = {"ln_1": (), "attn.c_attn": (1, 3), "attn.c_proj": (1, 1)}
    parts |= {"ln_2": (), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    named = {
        f"h.{nth}.{part}": size for nth in range(layers) for part, size in parts.items()
    }
    tensors = {name: random.standard_normal(shape) for name, shape in shapes.items()}
    for name, size in (named | {"ln_f": ()}).items():
        shape = [width * factor for factor in size or (1,)]
        tensors[f"{name}.weight"] = random.standard_normal(shape) * (0.3 if size else 1)
        tensors[f"{name}.bias"] = random.standard_normal(shape[-1]) * 0.1
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = {"n_layer": layers, "n_head": heads, "n_embd": width, "n_positions": 16}
    (folder / "config.json").write_text(
        json.dumps(config | {"layer_norm_epsilon": 1e-5})
    )

    def norm(name: str, x: Array) -> Any:
        centred = (x - x.mean(-1, keepdims=True)) / np.sqrt(
            x.var(-1, keepdims=True) + 1e-5
        )
        return centred * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def linear(name: str, x: Array) -> Any:
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    # It has no cache, and works in f64.
    tokens = [5, 3, 9]
    while len(tokens) <= 16:
        count = len(tokens)
        x = tensors["wte.weight"][tokens].astype(float) + tensors["wpe.weight"][:count]
        for block in (f"h.{nth}" for nth in range(layers)):
            joined = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x))
            q, k, v = joined.reshape(count, 3, heads, -1).transpose(1, 2, 0, 3)
            weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(width / heads)))
            mixed = weights / weights.sum(-1, keepdims=True) @ v
            x += linear(
                f"{block}.attn.c_proj", mixed.transpose(1, 0, 2).reshape(count, -1)
            )
            h = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
            h *= (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
            x += linear(f"{block}.mlp.c_proj", h)
        tokens.append(int(np.argmax(tensors["wte.weight"] @ norm("ln_f", x[-1]))))
    print(json.dumps(tokens[3:]))


if __name__ == "__main__":
    {f.__name__: f for f in (write, check, gpt2)}[sys.argv[1]](Path(sys.argv[2]))
