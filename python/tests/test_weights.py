import pickle
import tracemalloc

import gguf
import numpy as np
import pytest
import scipy.special

import tilewise

RANDOM = np.random.default_rng(1)
X = RANDOM.standard_normal((3, 64), np.float32)
W = RANDOM.standard_normal((10, 64), np.float32)


@pytest.mark.parametrize("format", ["q8_0", "q4_0", "per_channel"])
def test_quantised_weights_multiply_as_their_values(device, format):
    w = tilewise.quantize(W, format, device)
    decoded = np.asarray(w)
    assert (w.format, w.T.format, w.dtype) == (format, format, np.float32)
    assert 0 < abs(decoded - W).max() < (0.5 if format == "q4_0" else 0.02)
    np.testing.assert_allclose(np.asarray(X @ w.T), X @ decoded.T, atol=1e-5)
    rounded = tilewise.matmul(X, w.T, precision="int8")
    np.testing.assert_allclose(np.asarray(rounded), X @ decoded.T, atol=0.3)
    assert (X.astype(float) @ w.T).dtype == np.float64
    np.testing.assert_array_equal(np.asarray(w + 0), decoded)
    np.testing.assert_array_equal(np.asarray(pickle.loads(pickle.dumps(w))), decoded)
    assert tilewise.asarray(w, "cpu").format == format


def test_int8_takes_a_scale_for_each_row(device):
    values, scales = np.arange(6, dtype=np.int8).reshape(2, 3), [0.5, 2]
    w = tilewise.per_channel(values, scales, device)
    assert np.asarray(w @ np.ones(3, np.float32)).tolist() == [1.5, 24]


def test_float16_weights_are_not_widened(device):
    w = np.ones((512, 512), np.float16)
    x = np.ones(512, np.float32)
    tracemalloc.start()
    y = tilewise.matmul(x, w, device=device)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes
    for found in (y, np.asarray(tilewise.asarray(w, device) @ x)):
        assert found.dtype == np.float32
        assert found.tolist() == [512] * 512


def test_a_tensor_is_read_from_gguf_as_it_is_stored(tmp_path, device):
    writer, kinds = (
        gguf.GGUFWriter(tmp_path / "m.gguf", "none"),
        gguf.GGMLQuantizationType,
    )
    formats = {"Q4_0": "q4_0", "BF16": "bf16", "F32": None}
    stored = {name: gguf.quants.quantize(W, kinds[name]) for name in formats}
    for name, data in stored.items():
        writer.add_tensor(name, data, raw_dtype=kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for name, format in formats.items():
        w = tilewise.read_gguf(tmp_path / "m.gguf", name, device)
        decoded = gguf.quants.dequantize(stored[name], kinds[name])
        assert w.format == format
        np.testing.assert_array_equal(np.asarray(w), decoded)
        np.testing.assert_allclose(np.asarray(w @ X.T), decoded @ X.T, atol=1e-5)
    with pytest.raises(ValueError, match="the file holds BF16, F32, Q4_0"):
        tilewise.read_gguf(tmp_path / "m.gguf", "other")
    with pytest.raises(FileNotFoundError):
        tilewise.read_gguf(tmp_path / "none.gguf", "F32")


def test_layers_follow_their_definitions(device):
    gain, bias = W[:2]
    centred, hidden = X - X.mean(1, keepdims=True), ~np.tri(3, 64, 61, bool)
    cases = [
        (tilewise.softmax, (), scipy.special.softmax(X, 1)),
        (
            tilewise.softmax,
            (True,),
            scipy.special.softmax(np.where(hidden, -np.inf, X), 1),
        ),
        (
            tilewise.layer_norm,
            (gain, bias, 0),
            gain * centred / X.std(1, keepdims=True) + bias,
        ),
        (
            tilewise.rms_norm,
            (gain, 0),
            gain * X / np.sqrt((X * X).mean(1, keepdims=True)),
        ),
        (tilewise.silu, (), X * scipy.special.expit(X)),
        (
            tilewise.gelu_tanh,
            (),
            X / 2 * (1 + np.tanh(0.79788456 * (X + 0.044715 * X**3))),
        ),
    ]
    for function, arguments, expected in cases:
        np.testing.assert_allclose(function(X, *arguments), expected, atol=3e-6)
        kept = function(tilewise.asarray(X, device), *arguments)
        assert kept.device == device
        np.testing.assert_allclose(np.asarray(kept), expected, atol=3e-6)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: tilewise.quantize(W[:, :40], "q4_0"), ValueError, "multiple of 32"),
        (lambda: tilewise.quantize(W, "q4_k"), ValueError, "not to q4_k"),
        (lambda: tilewise.quantize(W * np.inf, "q8_0"), ValueError, "not finite"),
        (lambda: tilewise.quantize(W * 1j, "q8_0"), TypeError, "real"),
        (lambda: tilewise.per_channel(W, W[:, 0]), TypeError, "int8"),
        (lambda: tilewise.rms_norm(X, [1.0]), ValueError, "gain"),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
