import numpy as np
import pytest
from onnx import parser
from onnx.numpy_helper import from_array

from hardwon.vision.dinov2 import open_session

PRODUCT = """
<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
product (float[1, 64] x) => (float[1, 4] y) {
    y = com.microsoft.DynamicQuantizeMatMul(x, weight, scales)
}"""


def test_a_product_of_the_largest_int8_values_does_not_overflow():
    model = parser.parse_model(PRODUCT)
    model.graph.initializer.append(from_array(np.full((64, 4), 127, np.int8), "weight"))
    model.graph.initializer.append(from_array(np.full(4, 1 / 127, np.float32), "scales"))
    ((product,),) = open_session(model).run(None, {"x": np.ones((1, 64), np.float32)})
    assert product == pytest.approx([64] * 4, rel=1e-3)
