"""The operators that ONNX Runtime's static quantizer writes: float operators between codes.

A tensor travels as three inputs: its codes, its scale and a zero point that may be absent.
"""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, WrongArity
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.quantized_matmul import check_bytes
from oxfuse.onnx.operators.registry import find_operator, operator
from oxfuse.ops.array import Array
from oxfuse.ops.quantization import dequantize, encode

Inputs = Sequence[Array | None]


def _settings(scale: Array | None, zero: Array | None) -> tuple[Array, Array | None]:
    if scale is None:
        raise InvalidAttribute("every operand and the result must have a scale")
    shared_dtype([scale.value], {FLOAT32})
    return ops.reshape(scale, ()), None if zero is None else ops.reshape(zero, ())


class _Coded:
    """`count` tensors, then the scale and the zero point of the result."""

    def __init__(self, inputs: Inputs, count: int) -> None:
        end = 3 * count
        codes = [x for x in inputs[:end:3] if x is not None]
        if not count or len(codes) < count or len(inputs) - end not in (1, 2):
            problem = "takes codes, a scale and a zero point for each operand, and the result's last two"
            raise WrongArity(problem, expected=f"{end + 2}", found=len(inputs))
        self._scale, self._zero = _settings(*(*inputs[end:], None)[:2])
        same_type(*codes, *inputs[2:end:3])
        check_bytes(codes[0], self._zero)
        self._dtype = codes[0].dtype
        self.reals = [dequantize(x, *_settings(*inputs[3 * i + 1 : 3 * i + 3])) for i, x in enumerate(codes)]

    def result(self, real: Array) -> Array:
        return encode(real / self._scale, self._zero, self._dtype)

    def apply(self, name: str, opset: int = 13, /, **attributes: object) -> Array:
        return self.result(find_operator(name, opset).apply(self.reals, attributes, 1)[0])


@operator("com.microsoft.QLinearAdd")
def qlinear_add(*inputs: Array | None) -> Array:
    return _Coded(inputs, 2).apply("Add")


@operator("com.microsoft.QLinearMul")
def qlinear_mul(*inputs: Array | None) -> Array:
    return _Coded(inputs, 2).apply("Mul")


@operator("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(*inputs: Array | None) -> Array:
    return _Coded(inputs, 1).apply("Sigmoid")


@operator("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(*inputs: Array | None, alpha: float = 0.01) -> Array:
    return _Coded(inputs, 1).apply("LeakyRelu", alpha=alpha)


@operator("com.microsoft.QLinearSoftmax")
def qlinear_softmax(*inputs: Array | None, axis: int = -1, opset_: int) -> Array:
    return _Coded(inputs, 1).apply("Softmax", opset_, axis=axis)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Array, y_zero_point: Array, *inputs: Array | None, axis: int) -> Array:
    return _Coded([*inputs, y_scale, y_zero_point], len(inputs) // 3).apply("Concat", axis=axis)


@operator("com.microsoft.QLinearWhere")
def qlinear_where(condition: Array, *inputs: Array | None) -> Array:
    coded = _Coded(inputs, 2)
    return coded.result(ops.where(condition, *coded.reals))


def _pooled(name: str, inputs: Inputs, channels_last: int, **attributes: object) -> Array:
    coded = _Coded(inputs, 1)
    if not channels_last:
        return coded.apply(name, **attributes)
    coded.reals = [ops.moveaxis(x, -1, 1) for x in coded.reals]
    return ops.moveaxis(coded.apply(name, **attributes), 1, -1)


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(*inputs: Array | None, channels_last: int = 0) -> Array:
    return _pooled("GlobalAveragePool", inputs, channels_last)


@operator("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(
    *inputs: Array | None,
    kernel_shape: Sequence[int],
    auto_pad: str | None = None,
    ceil_mode: int | None = None,
    channels_last: int = 0,
    count_include_pad: int | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    window = {"kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    edges = {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _pooled("AveragePool", inputs, channels_last, **window, **edges)
