import onnx
import pytest

from oxfuse.errors import TypeRule
from oxfuse.onnx.element_types import element_type

COMPLEX = {onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128}
KNOWN = set(range(1, 29)) - COMPLEX


@pytest.mark.parametrize("code", sorted(KNOWN.intersection(onnx.helper.get_all_tensor_dtypes())))
def test_each_number_stands_for_the_type_that_onnx_gives_it(code):
    assert element_type(code) == onnx.helper.tensor_dtype_to_np_dtype(code)


@pytest.mark.parametrize("code", [*sorted(COMPLEX), 0, -1, 1000])
def test_other_numbers_are_refused(code):
    with pytest.raises(TypeRule, match=f"element type {code}"):
        element_type(code)
