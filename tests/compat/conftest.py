import onnx
import pytest

GRAPH = """(float[n, 2] x, int64[?] i, float[2] w) => (float[n, 2] y, int64[?] j, float[q, r] z)
<float[2] w = {1, 2}> { y = Add(x, w) j = Neg(i) z = Gather(x, i) }"""


@pytest.fixture
def source(parse):
    model = parse(GRAPH)
    model.producer_name, model.doc_string = "someone", "é"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    return model.SerializeToString()


@pytest.fixture
def feeds():
    return {"x": [[1, 2]], "i": [0]}
