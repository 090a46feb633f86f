"""Runs DINOv2 on ONNX Runtime. Its makers publish no ONNX build, and torch takes gigabytes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, parser
from onnx.numpy_helper import from_array
from PIL import Image

from hardwon.vision.vectors import Floats

_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
_STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
_GRAPH = """
<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
dinov2 (float[1, tokens, {width}] x0) => (float[1, tokens, {width}] y) {{
    {layers}
    y = LayerNormalization<epsilon={epsilon:f}>(x{depth}, "layernorm.weight", "layernorm.bias")
}}"""


class Dinov2:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Floats]) -> None:
        """Take the configuration and the weights in the format of Hugging Face."""
        self.patch: int = config["patch_size"]
        self._embeddings = {n: w for n, w in weights.items() if n.startswith("embeddings.")}
        self._session = _session(config, weights)

    def __call__(self, image: Image.Image) -> tuple[Floats, Floats]:
        """Return the image's vector and each patch's. Its sides must be multiples of `patch`."""
        columns, rows = (side // self.patch for side in image.size)
        ((tokens,),) = self._session.run(None, {"x0": self._tokens(image, rows, columns)[None]})
        return tokens[0], tokens[1:].reshape(rows, columns, -1)

    def _tokens(self, image: Image.Image, rows: int, columns: int) -> Floats:
        weight, bias, (cls_token,), (positions,) = (
            self._embeddings[f"embeddings.{name}"]
            for name in (
                *("patch_embeddings.projection.weight", "patch_embeddings.projection.bias"),
                *("cls_token", "position_embeddings"),
            )
        )
        pixels = (np.asarray(image, dtype=np.float32) / 255 - _MEAN) / _STD
        patches = pixels.reshape(rows, self.patch, columns, self.patch, 3).transpose(0, 2, 4, 1, 3)
        tokens = patches.reshape(rows * columns, -1) @ weight.reshape(len(weight), -1).T + bias
        side = math.isqrt(len(positions) - 1)
        across = _interpolation_matrix(side, columns) @ positions[1:].reshape(side, side, -1)
        down = _interpolation_matrix(side, rows) @ across.reshape(side, -1)
        return np.concatenate([cls_token + positions[:1], tokens + down.reshape(tokens.shape)])


def _session(config: Mapping[str, Any], weights: Mapping[str, Floats]) -> Any:
    depth = config["num_hidden_layers"]
    epsilon, heads = config["layer_norm_eps"], config["num_attention_heads"]
    layers = "".join(_layer(number, epsilon, heads) for number in range(depth))
    text = _GRAPH.format(width=config["hidden_size"], layers=layers, epsilon=epsilon, depth=depth)
    model = parser.parse_model(text)
    for name, weight in weights.items():
        if f'"{name}"' in text:
            model.graph.initializer.extend(_quantize(name, weight))
    return open_session(model)


def open_session(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # On x86 without VNNI, the quicker kernel for int8 overflows and gives wrong products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _quantize(name: str, weight: Floats) -> list[TensorProto]:
    """Store a matrix as int8 with a scale for each column, which doubles the speed."""
    if weight.ndim == 1:
        return [from_array(weight, name)]
    scales = np.maximum(np.abs(weight).max(axis=1), 1e-12) / 127
    quantized = np.rint(weight.T / scales).astype(np.int8)
    return [from_array(quantized, name), from_array(scales, f"{name}.scales")]


def _layer(n: int, epsilon: float, heads: int) -> str:
    prefix = f"encoder.layer.{n}"

    def linear(x: str, name: str) -> str:
        name = f"{prefix}.{name}"
        inputs = f'{x}, "{name}.weight", "{name}.weight.scales", , "{name}.bias"'
        return f"com.microsoft.DynamicQuantizeMatMul({inputs})"

    def normed(x: str, name: str) -> str:
        weights = f'"{prefix}.{name}.weight", "{prefix}.{name}.bias"'
        return f"LayerNormalization<epsilon={epsilon:f}>({x}, {weights})"

    return f"""
        a{n} = {normed(f"x{n}", "norm1")}
        q{n} = {linear(f"a{n}", "attention.attention.query")}
        k{n} = {linear(f"a{n}", "attention.attention.key")}
        v{n} = {linear(f"a{n}", "attention.attention.value")}
        b{n} = com.microsoft.MultiHeadAttention<num_heads={heads}>(q{n}, k{n}, v{n})
        c{n} = {linear(f"b{n}", "attention.output.dense")}
        d{n} = Mul(c{n}, "{prefix}.layer_scale1.lambda1")
        e{n} = Add(x{n}, d{n})
        f{n} = {normed(f"e{n}", "norm2")}
        g{n} = {linear(f"f{n}", "mlp.fc1")}
        h{n} = Gelu(g{n})
        i{n} = {linear(f"h{n}", "mlp.fc2")}
        j{n} = Mul(i{n}, "{prefix}.layer_scale2.lambda1")
        x{n + 1} = Add(e{n}, j{n})"""


def _interpolation_matrix(before: int, after: int) -> Floats:
    """Return the matrix that resamples `before` positions to `after`, by cubic interpolation."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    return np.asarray(identity.resize((before, after), Image.Resampling.BICUBIC))
