"""The cases of operators.py: one node each, at a scale of 1 or 10.

In a shape, `64n` is 64 times the scale and `224s` is 224. Both are symbols in the symbolic model.
An operand or an attribute may be a function of the scale. Any operand that is not a `Feed` is a constant.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper, parser

WORDS = np.array([f"word{i}" for i in range(1000)], object)


@dataclass(frozen=True)
class Feed:
    """Seeded numbers from `low` up to `high`, or strings of up to `high` words."""

    shape: str
    low: Any = -3
    high: Any = 3
    dtype: str = "float32"
    container: str = "tensor"

    def sizes(self, scale: int) -> list[int]:
        return [int(size.rstrip("ns")) * (scale if "n" in size else 1) for size in self.shape.split()]

    def data(self, scale: int, seed: int = 0) -> np.ndarray:
        rng, sizes = np.random.default_rng(seed), self.sizes(scale)
        low, high = (bound(scale) if callable(bound) else bound for bound in (self.low, self.high))
        if self.dtype == "object":
            texts = [" ".join(words) for words in rng.choice(WORDS, (np.prod(sizes), high))]
            return np.array(texts, object).reshape(sizes)
        if "float" in self.dtype:
            return np.asarray(rng.random(sizes, np.float32) * (high - low) + low, self.dtype)
        return np.asarray(rng.integers(low, high, sizes, self.dtype))


@dataclass(frozen=True)
class Case:
    operator: str
    name: str
    operands: tuple
    attributes: dict
    outputs: int
    opset: int | None


CASES: list[Case] = []


def case(operators: str, *operands, mode_name: str = "", outputs: int = 1, opset=None, **attributes) -> None:
    """A case for each of some operators. `Resize:cubic` names a mode. `ms.` and `ml.` stand for domains."""
    for name in operators.split():
        short = name.partition(":")[0]
        operator = short.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.")
        operator = operator.replace("preview.", "ai.onnx.preview.")
        name = f"{name}:{mode_name}" if mode_name else name
        CASES.append(Case(operator, name, operands, attributes, outputs, opset))


def ints(shape: str, high, low=0, dtype: str = "int64") -> Feed:
    return Feed(shape, low, high, dtype)


def u8(shape: str) -> Feed:
    return Feed(shape, 0, 256, "uint8")


def text(shape: str, words: int = 1) -> Feed:
    return Feed(shape, 0, words, "object")


def double(feed: Feed) -> Feed:
    return replace(feed, dtype="float64")


def weight(shape: str, low=-0.1, high=0.1, dtype: str = "float32"):
    return lambda scale: Feed(shape, low, high, dtype).data(scale, seed=99)


def codes(shape: str, dtype: str = "int8"):
    return weight(shape, *((-64, 64) if dtype == "int8" else (0, 256)), dtype)


def listed(count: int, low: float = -1, high: float = 1) -> list[float]:
    return weight(str(count), low, high)(1).tolist()


f32, i32 = np.float32, np.int32
X, ROW = Feed("256n 384"), weight("384")
POSITIVE, UNIT = Feed("256n 384", 1, 9), Feed("256n 384", -0.99, 0.99)
INTS, FLAGS, BYTES = ints("256n 384", 1000, 1, "int32"), ints("256n 384", 2, 0, "bool"), u8("256n 384")
IMAGE, PHOTO, MAP = Feed("1n 32 56s 56s"), Feed("1 3 96n 640s"), Feed("1 64 64s 64s")
Q, SIGNED_Q = (f32(0.05), np.uint8(128)), (f32(0.01), np.int8(0))
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}

# Elementwise.
for wide, name in ((lambda x: x, ""), (double, "float64")):
    case("Abs Neg Ceil Floor Round Sign Reciprocal Relu IsNaN IsInf", wide(X), mode_name=name)
    case("Exp Expm1 Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid Softmax", wide(X), mode_name=name)
    case("Log Log1p Sqrt Acosh", wide(POSITIVE), mode_name=name)
    case("Asin Acos Atanh", wide(UNIT), mode_name=name)
    case("Add Sub Mul Div Max Min Less Pow", wide(POSITIVE), wide(X), mode_name=name)
    case("Mod", wide(X), wide(POSITIVE), fmod=1, mode_name=name)
case("Celu Elu Selu Gelu HardSigmoid HardSwish LeakyRelu Mish Shrink Softplus Softsign Swish", X)
case("ThresholdedRelu Identity ms.Gelu ms.QuickGelu", X)
case("Gelu:tanh", X, approximate="tanh")
case("Affine ParametricSoftplus ScaledTanh", X, alpha=0.5, beta=2.0, opset=9)
case("Scale", X, scale=2.0, opset=9)
case("ImageScaler", PHOTO, scale=2.0, bias=[1.0, 2.0, 3.0], opset=9)
case("Equal Greater GreaterOrEqual LessOrEqual SwiGLU GeGLU", X, X)
case("Sum Mean", X, X, X)
case("PRelu Add:row ms.BiasGelu ms.FastGelu", X, ROW)
case("Mul:column", X, Feed("256n 1"))
case("Mul:short_rows", Feed("32768n 3"), weight("3"))
case("Add:float16", *[replace(X, dtype="float16")] * 2)
for exponent in (2, 3, 0.5, -1, 2.4):
    case(f"Pow:{exponent}", POSITIVE, f32(exponent))
case("Pow:int32", INTS, ints("256n 384", 4, 0, "int32"))
case("Clip", X, f32(0), f32(1))
case("Where", FLAGS, X, X)
case("And Or Xor", FLAGS, FLAGS)
case("Not", FLAGS)
case("BitwiseNot", INTS)
case("BitwiseAnd BitwiseOr BitwiseXor", INTS, INTS)
for dtype in ("int32", "int64"):
    case("Add Mul Div Mod Max Equal", *[replace(INTS, dtype=dtype)] * 2, mode_name=dtype)
case("BitShift", replace(INTS, dtype="uint32"), np.uint32(3), direction="LEFT")
for target in ("FLOAT16", "DOUBLE", "INT32", "INT64", "BOOL", "FLOAT8E4M3FN"):
    case(f"Cast:to_{target.lower()}", X, to=getattr(TensorProto, target))
for source in (BYTES, FLAGS, replace(INTS, dtype="int64")):
    case(f"Cast:from_{source.dtype}", source, to=TensorProto.FLOAT)
case("Cast:to_string", Feed("1000n"), to=TensorProto.STRING)
case("CastLike", X, np.float16(0))
case("BitCast", X, to=TensorProto.INT32)

# Reductions, scans and norms.
for axes, name in (([1], "rows"), ([0], "columns"), ([0, 1], "all")):
    case("ReduceSum ReduceMean ReduceMax ReduceL2 ReduceProd ReduceLogSumExp", UNIT, axes, mode_name=name)
case("ReduceMin ReduceL1 ReduceSumSquare ReduceLogSum", POSITIVE, [1])
case("ReduceSum ReduceMax", Feed("32768n 3"), [1], mode_name="short_rows")
case("ReduceSum ReduceMax", IMAGE, [1], mode_name="channels")
case("ReduceSum ReduceMax", INTS, [1], mode_name="int32")
case("ReduceSum:float64", double(X), [1])
for axis, name in ((1, "rows"), (0, "columns")):
    case(
        "ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization LogCumSumExp", X, axis=axis, mode_name=name
    )
    case("CumSum CumProd", Feed("256n 384", 0.99, 1.01), axis, mode_name=name)
    case("TopK", X, [5], axis=axis, outputs=2, mode_name=name)
case("Softmax ArgMax", Feed("8192n 4"), axis=1, mode_name="short_rows")
case("Softmax ArgMax", IMAGE, axis=1, mode_name="channels")
case("TopK:sort", Feed("10000n"), lambda n: [10000 * n], outputs=2)
case("LayerNormalization", X, ROW, ROW)
case("RMSNormalization", X, ROW)
case("SimplifiedLayerNormalization", X, ROW, opset=17)
case("InstanceNormalization", IMAGE, *[weight("32")] * 2)
case("GroupNormalization", IMAGE, *[weight("32")] * 2, num_groups=8)
case("BatchNormalization", IMAGE, *[weight("32", 1, 2)] * 4)
case("MeanVarianceNormalization GlobalAveragePool GlobalMaxPool GlobalLpPool", IMAGE)
case("LRN", IMAGE, size=5)
case("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", X, ints("256n", 384))

# Shapes and movement.
case("Shape Size Flatten Transpose EyeLike Trilu ms.Trilu", X)
case("Transpose:channels_last", IMAGE, perm=[0, 2, 3, 1])
case("Transpose:bytes", u8("96n 640s 3"), perm=[2, 0, 1])
case("Transpose:heads", Feed("1 256n 12 32"), perm=[0, 2, 1, 3])
case("Reshape", X, [-1, 12, 32])
case("Unsqueeze", X, [0])
case("ms.ExpandDims", X, i32(0))
case("Squeeze", PHOTO, [0])
case("Expand", Feed("256n 1"), [1, 384])
case("Tile", X, [2, 2])
case("Concat", X, X, axis=1)
case("Concat:short_rows", *[Feed("32768n 1")] * 3, axis=1)
case("Split", X, axis=1, num_outputs=3, outputs=3)
case("Slice", X, [64], [320], [1])
case("Slice:strided", X, [0], [384], [1], [2])
case("Slice:reversed", X, [-1], [-385], [1], [-1])
case("DynamicSlice", X, [64], [320], [1], opset=9)
case("Constant", value=lambda n: numpy_helper.from_array(X.data(n)))
case("ConstantOfShape", ints("2", lambda n: int(320 * n**0.5) + 1, lambda n: int(320 * n**0.5)))
case("Range", f32(0), Feed("", lambda n: 1e5 * n, lambda n: 1e5 * n), f32(1))
case("ms.Range", i32(0), ints("", lambda n: 10**5 * n + 1, lambda n: 10**5 * n, "int32"))
for mode in ("constant", "reflect", "edge", "wrap"):
    case(f"Pad:{mode}", IMAGE, [0, 0, 3, 3] * 2, mode=mode)
case("Crop", IMAGE, border=[4] * 4, opset=9)
case("CenterCropPad", IMAGE, [48, 64], axes=[2, 3])
case("DepthToSpace SpaceToDepth", IMAGE, blocksize=2)
case("DepthToSpace:CRD", IMAGE, blocksize=2, mode="CRD")

# Indexing and searching.
case("Gather:rows", weight("8000 384"), ints("256n", 8000))
case("Gather:columns", X, ints("384", 384), axis=1)
case("Gather:elements", Feed("50000s"), ints("100000n", 50000))
case("GatherElements:rows", X, ints("256n 384", 384), axis=1)
case("GatherElements:columns", X, ints("256n 384", 256), axis=0)
case("GatherND ms.GatherND", X, ints("20000n 2", 256))
case("GatherND:rows", X, ints("256n 1", 256))
case("Scatter", X, ints("256n 64", 384), Feed("256n 64"), axis=1, opset=10)
for reduction in ("none", "add", "max"):
    case(f"ScatterElements:{reduction}", X, ints("256n 384", 256), X, reduction=reduction)
    case(f"ScatterND:{reduction}", X, ints("256n 1", 256), X, reduction=reduction)
case("ScatterND:elements", X, ints("20000n 2", 256), Feed("20000n"))
case("TensorScatter", Feed("1 8 256n 64"), Feed("1 8 16n 64"), ints("1", 100))
case("OneHot", ints("256n", 384), 384, f32([0, 1]))
case("ReverseSequence", Feed("64s 4n 384"), ints("4n", 64, 1))
case("Compress", X, ints("256n", 2, 0, "bool"), axis=0)
case("Compress:elements", X, ints("98304n", 2, 0, "bool"))
case("NonZero", FLAGS)
case("Unique", ints("10000n", 3000), outputs=4)
BOXES = Feed("1 1000n 4", 0, 600)
case("NonMaxSuppression", BOXES, Feed("1 4 1000n", 0, 1), [100], f32([0.5]), f32([0.3]), center_point_box=1)

# Products, convolutions and pools.
TOKENS, MATRIX = Feed("64n 384"), weight("384 384")
case("MatMul ms.FusedMatMul ms.TransposeMatMul", TOKENS, MATRIX)
case("MatMul:float64", double(TOKENS), weight("384 384", dtype="float64"))
case("MatMul:int32", ints("16n 128", 99, 0, "int32"), ints("128 128", 99, 0, "int32"))
case("MatMul:batched", Feed("4n 128s 64"), Feed("4n 64 128s"))
case("MatMul:tiny", Feed("2000n 4 4"), Feed("2000n 4 4"))
case("MatMul:vector", Feed("512n 384"), Feed("384"))
case("Gemm", TOKENS, MATRIX, ROW, transB=1)
case("ms.FusedGemm", TOKENS, MATRIX, ROW, activation="Relu")
case("Einsum", Feed("4n 128s 64"), Feed("4n 128s 64"), equation="bid,bjd->bij")
case("Einsum:dot", X, X, equation="id,id->i")
case("GroupedMatMul", TOKENS, weight("8 384 128"), ints("64n 2", 8))
case("Det:3 ms.Inverse:3", Feed("2000n 3 3"))
case("Det:32 ms.Inverse:32", Feed("20n 32 32"))
case("ms.CDist", Feed("100n 64"), weight("500 64"), metric="sqeuclidean")
case("ms.CDist:short_rows", Feed("1000n 4"), weight("100 4"), metric="euclidean")
case("Conv", IMAGE, weight("32 32 3 3"), weight("32"), **WINDOW)
case("Conv:pointwise", IMAGE, weight("64 32 1 1"))
case("Conv:depthwise", IMAGE, weight("32 1 3 3"), group=32, **WINDOW)
case("Conv:1d", Feed("1 64 500n"), weight("64 64 5"))
case("Conv:3d", Feed("1n 8 16s 16s 16s"), weight("16 8 3 3 3"))
case("ms.FusedConv", IMAGE, weight("32 32 3 3"), activation="Relu", **WINDOW)
case("ConvTranspose", IMAGE, weight("32 16 4 4"), strides=[2, 2], pads=[1] * 4)
case("ConvTranspose:long", Feed("1 64 20n"), weight("64 1 1024"), strides=[256])
case("DeformConv", Feed("1n 32 28s 28s"), weight("32 32 3 3"), Feed("1n 18 28s 28s"), **WINDOW)
case("CausalConvWithState ms.CausalConvWithState", Feed("1 384 256n"), weight("384 1 4"), outputs=2)
case("MaxPool AveragePool LpPool", IMAGE, strides=[2, 2], **WINDOW)
case("MaxPool:indices", IMAGE, strides=[2, 2], outputs=2, **WINDOW)
case("MaxUnpool", IMAGE, ints("1n 32 56s 56s", 400_000), kernel_shape=[2, 2], strides=[2, 2])
case("Col2Im", Feed("1n 144 784"), [28, 28], [3, 3], pads=[1] * 4)

# Images.
for mode in ("nearest", "linear", "cubic"):
    case(f"Resize:{mode}_up", Feed("1n 32 28s 28s"), None, f32([1, 1, 2, 2]), mode=mode)
    case(f"Resize:{mode}_down", PHOTO, None, f32([1, 1, 0.4, 0.4]), mode=mode)
    if mode != "nearest":
        case(f"Resize:{mode}_antialias", PHOTO, None, f32([1, 1, 0.4, 0.4]), mode=mode, antialias=1)
THUMBNAIL = Feed("1 3 300n 4000s"), None, None, [1, 3, 224, 224]
case("Resize:thumbnail_nearest", *THUMBNAIL)
case("Resize:thumbnail_linear", *THUMBNAIL, mode="linear")
case("Resize:thumbnail_antialias", *THUMBNAIL, mode="linear", antialias=1)
case("Resize:bytes", u8("1 96n 640s 3"), None, f32([1, 0.4, 0.4, 1]), mode="linear")
case("Resize:bytes_antialias", u8("1 96n 640s 3"), None, f32([1, 0.4, 0.4, 1]), mode="linear", antialias=1)
case("Upsample", Feed("1n 32 28s 28s"), f32([1, 1, 2, 2]), opset=9)
for mode in ("nearest", "linear", "cubic"):
    case(f"GridSample:{mode}", IMAGE, Feed("1n 56s 56s 2", -1, 1), mode=mode)
case("GridSample:photo ms.GridSample", PHOTO, Feed("1 32n 640s 2", -1, 1))
case("AffineGrid", Feed("1n 2 3"), lambda n: [n, 3, 128, 128])


def regions(scale: int) -> np.ndarray:
    corners = weight("10n 2", 0, 40)(scale)
    return np.hstack([corners, corners + weight("10n 2", 4, 24)(scale)[::-1]])


BINS = {"output_height": 7, "output_width": 7}
case("RoiAlign", MAP, regions, ints("10n", 1), sampling_ratio=2, **BINS)
case("RoiAlign:adaptive", MAP, regions, ints("10n", 1), **BINS)
case("RoiAlign:max", MAP, regions, ints("10n", 1), sampling_ratio=2, mode="max", **BINS)
case("MaxRoiPool", MAP, lambda n: np.pad(regions(n), [(0, 0), (1, 0)]), pooled_shape=[7, 7])

# Signals and random numbers.
case("DFT:512", Feed("16n 512 1"), None, 1)
case("DFT:400", Feed("4n 400 2"), None, 1)
case("DFT:long", Feed("1 4096n 2"), None, 1)
case("STFT", Feed("1 8000n 1"), 128, weight("512"))
case("HannWindow HammingWindow BlackmanWindow", ints("", lambda n: 4096 * n + 1, lambda n: 4096 * n))
case("MelWeightMatrix", 80, ints("", lambda n: 512 * n + 1, lambda n: 512 * n), 16000, f32(0), f32(8000))
case("RandomUniform RandomNormal", shape=lambda n: [256 * n, 384])
case("RandomUniformLike RandomNormalLike", X)
case("RandomNormalLike:float64", double(X))
case("Bernoulli", Feed("256n 384", 0, 1))
case("Dropout", X, f32(0.1), True)
case("Multinomial", Feed("2n 32000"))
case("Multinomial:many", Feed("4 1000n"), sample_size=lambda n: 1000 * n)

# Quantization.
case("QuantizeLinear ms.QuantizeLinear", X, *Q)
case("DequantizeLinear ms.DequantizeLinear", BYTES, *Q)
case("QuantizeLinear:axis", X, weight("384", 0.01, 0.1), codes("384"))
case("DynamicQuantizeLinear", X, outputs=3)
case("Pack", ints("256n 384", 16, 0, "uint8"), bits=4)
case("Unpack", BYTES, 768, bits=4)
case("DequantizePacked", ints("104448n", 60, 0, "uint8"), format="gguf:q8_0", shape=lambda n: [256 * n, 384])
CODES, BYTE_IMAGE, FILTERS = codes("384 384"), u8("1n 32 56s 56s"), codes("32 32 3 3")
case("MatMulInteger", BYTES, CODES, Q[1])
case("ms.MatMulInteger16", ints("16n 128", 99, 0, "int16"), ints("128 128", 99, 0, "int16"))
case("ms.MatMulIntegerToFloat", BYTES, CODES, Q[0], Q[0], Q[1])
case("ms.DynamicQuantizeMatMul", X, CODES, Q[0])
case("QLinearMatMul", BYTES, *Q, CODES, *SIGNED_Q, *Q)
case("ms.QGemm", BYTES, *Q, CODES, *SIGNED_Q, None, *Q)
case("ConvInteger", BYTE_IMAGE, codes("32 32 3 3", "uint8"), Q[1], **WINDOW)
case("QLinearConv ms.QLinearConv", BYTE_IMAGE, *Q, FILTERS, *SIGNED_Q, *Q, **WINDOW)
case("QLinearConv:depthwise", BYTE_IMAGE, *Q, codes("32 1 3 3"), *SIGNED_Q, *Q, group=32, **WINDOW)
case("ms.QLinearAdd ms.QLinearMul", BYTES, *Q, BYTES, *Q, *Q)
case("ms.QLinearSigmoid ms.QLinearLeakyRelu", BYTES, *Q, *Q)
case("ms.QLinearSoftmax", BYTES, *Q, f32(1 / 256), np.uint8(0), axis=-1, opset_=13)
case("ms.QLinearWhere", FLAGS, BYTES, *Q, BYTES, f32(0.1), Q[1], *Q)
case("ms.QLinearConcat", *Q, BYTES, *Q, BYTES, f32(0.1), Q[1], axis=1)
case("ms.QLinearAveragePool", BYTE_IMAGE, *Q, *Q, **WINDOW)
case("ms.QLinearGlobalAveragePool", BYTE_IMAGE, *Q, *Q)
case("ms.NhwcMaxPool", u8("1n 56s 56s 32"), **WINDOW)
BLOCKS = {"K": 384, "N": 384, "block_size": 32}
case("ms.MatMulNBits", TOKENS, codes("384 12 16", "uint8"), weight("384 12"), bits=4, **BLOCKS)
case("ms.MatMulBnb4", TOKENS, codes("73728", "uint8"), weight("4608"), quant_type=1, **BLOCKS)
case(
    "ms.GatherBlockQuantized",
    codes("8000 192", "uint8"),
    ints("256n", 8000),
    weight("8000 12"),
    block_size=32,
)

# Transformers and recurrent layers.
HEADS, TEXT = Feed("1n 6 128s 64", -1, 1), Feed("1n 128s 384", -1, 1)
ANGLES, PLACES = weight("128 32"), ints("1n 128s", 128)
case("Attention preview.FlexAttention", HEADS, HEADS, HEADS)
case("Attention:causal", HEADS, HEADS, HEADS, is_causal=1)
case("Attention:one_query", Feed("1 6 1 64"), *[Feed("1 6 512n 64")] * 2)
case("ms.Attention", TEXT, weight("384 1152"), weight("1152"), num_heads=6)
case("ms.QAttention", u8("1n 128s 384"), codes("384 1152"), weight("1152"), Q[0], f32(0.001), num_heads=6)
case("ms.MultiHeadAttention", TEXT, TEXT, TEXT, num_heads=6)
LENGTHS = ints("1n", 128, 127, "int32"), i32(128)
case("ms.GroupQueryAttention", *[TEXT] * 3, None, None, *LENGTHS, num_heads=6, kv_num_heads=6, outputs=3)
LINEAR = {"q_num_heads": 6, "kv_num_heads": 6, "update_rule": "linear", "outputs": 2}
case("LinearAttention ms.LinearAttention", TEXT, TEXT, TEXT, **LINEAR)
case("ms.LinearAttentionGate", TEXT, ROW, ROW)
case("ms.GatedAdd", TEXT, TEXT, Feed("1n 128s 1"))
case("ms.GatedRMSNorm", TEXT, ROW, TEXT)
case("RotaryEmbedding", HEADS, ANGLES, ANGLES, PLACES)
case("RotaryEmbedding:interleaved", HEADS, ANGLES, ANGLES, PLACES, interleaved=1)
case("ms.RotaryEmbedding", HEADS, PLACES, ANGLES, ANGLES)
case("ms.MRotaryEmbedding", HEADS, ints("3 1n 128s", 128), ANGLES, ANGLES, mrope_section=[8, 12, 12])
case("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", TEXT, TEXT, ROW)
IDS, TABLES = ints("1n 128s", 1000, 0, "int32"), ("1000 384", "128 384")
case("ms.EmbedLayerNormalization", IDS, None, *map(weight, TABLES), None, ROW, ROW, outputs=2)
EMBEDDINGS = [*(codes(shape, "uint8") for shape in TABLES), None, *[codes("384", "uint8")] * 2]
FACTORS = [each and factor for factor in Q for each in EMBEDDINGS]
case("ms.QEmbedLayerNormalization", IDS, None, *EMBEDDINGS, None, *FACTORS, outputs=2)
ROUTED = Feed("32n 128"), Feed("32n 8")
case("ms.MoE", *ROUTED, weight("8 256 128"), None, weight("8 128 256"), k=2, activation_type="relu")
EXPERTS = codes("8 512 64", "uint8"), weight("8 512"), None, codes("8 128 128", "uint8"), weight("8 128")
case("ms.QMoE", *ROUTED, *EXPERTS, k=2, activation_type="swiglu", swiglu_fusion=1)
STEPS = Feed("50n 1 128")
for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    case(name, STEPS, *[weight(f"1 {128 * gates} 128")] * 2, hidden_size=128)
GATES = [codes("1 128 512")] * 2 + [None] * 5 + [f32([0.002]), np.int8([0])] * 2
case("ms.DynamicQuantizeLSTM", STEPS, *GATES, hidden_size=128)
RATE = f32(0.1), 3
case("preview.training.Adagrad", *RATE, X, X, POSITIVE, outputs=2)
case("preview.training.Adam", *RATE, X, X, X, POSITIVE, outputs=3)
MOMENTUM = {"alpha": 0.9, "beta": 1.0, "mode": "standard", "norm_coefficient": 0.0}
case("preview.training.Momentum", *RATE, X, X, X, outputs=2, **MOMENTUM)

# Control flow and containers. The first operand is `x0`, and so on.
BRANCH = parser.parse_graph("g () => (float[] z) { z = Identity(x0) }")
BRANCH.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.BOOL, None))
case("If", ints("", 2, 1, "bool"), then_branch=BRANCH, else_branch=BRANCH)
BODY = "g (int64 i, bool c, float[384] a) => (bool d, float[384] b) { d = Identity(c)  b = Neg(a) }"
case("Loop", lambda n: 200 * n, True, Feed("384"), body=parser.parse_graph(BODY))
BODY = "g (float[384] a, float[384] x) => (float[384] b, float[384] y) { b = Add(a, x)  y = Neg(b) }"
case("Scan", Feed("384"), X, body=parser.parse_graph(BODY), num_scan_inputs=1, outputs=2)
SEQUENCE, OPTIONAL = Feed("32n 16 384", container="sequence"), replace(X, container="optional")
case(
    "SequenceMap",
    SEQUENCE,
    body=parser.parse_graph("g (float[16,384] a) => (float[16,384] b) { b = Neg(a) }"),
)
case("SequenceLength SequenceErase", SEQUENCE)
case("SequenceAt", SEQUENCE, 3)
case("SequenceInsert", SEQUENCE, Feed("16 384"))
case("ConcatFromSequence", SEQUENCE, axis=0)
case("SequenceConstruct", X, X)
case("SequenceEmpty")
case("SplitToSequence Optional", X)
case("OptionalGetElement OptionalHasElement", OPTIONAL)

# Strings and classical models.
TERMS, LINES, NUMBERS = text("2000n"), text("200n", 12), list(range(1000))
case("StringConcat Equal:strings", TERMS, TERMS)
case("StringSplit", LINES, outputs=2)
case("StringNormalizer", TERMS, case_change_action="UPPER", stopwords=list(WORDS[:50]), locale="C")
case("RegexFullMatch", TERMS, pattern=r"\w+[0-4]")
case("ms.Tokenizer", LINES, mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z0-9]+")
case("ms.MurmurHash3", TERMS)
case("ms.MurmurHash3:int32", INTS)
GRAMS = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "ngram_counts": [0, 500]}
GRAMS |= {"mode": "TF", "ngram_indexes": NUMBERS[:750]}
case("TfIdfVectorizer", ints("50n 100s", 1000), pool_int64s=NUMBERS, **GRAMS)
case("TfIdfVectorizer:strings", text("50n 100s"), pool_strings=list(WORDS), **GRAMS)
TABLE = Feed("2000n 32")
case("ml.Binarizer ml.Normalizer", TABLE)
case("ml.ArrayFeatureExtractor", TABLE, NUMBERS[:32:2])
case("ml.FeatureVectorizer", TABLE, TABLE, inputdimensions=[32, 32])
case("ml.Imputer", TABLE, imputed_value_floats=listed(32), replaced_value_float=np.nan)
case("ml.Scaler", TABLE, offset=listed(32), scale=listed(32))
case("ml.CategoryMapper", TERMS, cats_strings=list(WORDS), cats_int64s=NUMBERS)
case("ml.LabelEncoder:strings", TERMS, keys_strings=list(WORDS), values_int64s=NUMBERS)
case("ml.LabelEncoder", ints("20000n", 1000), keys_int64s=NUMBERS, values_floats=listed(1000))
case("ml.OneHotEncoder", ints("2000n", 50), cats_int64s=NUMBERS[:50])
case("ml.ZipMap", Feed("200n 10"), classlabels_int64s=NUMBERS[:10])
case("ml.CastMap", Feed("1000n", container="map"))
case("ml.DictVectorizer", Feed("1000n", container="map"), int64_vocabulary=lambda n: list(range(1000 * n)))
case("ml.LinearRegressor", TABLE, coefficients=listed(32), intercepts=[1.0])
CLASSES = {"classlabels_ints": [0, 1, 2], "outputs": 2}
case("ml.LinearClassifier", TABLE, coefficients=listed(96), intercepts=listed(3), **CLASSES)
SUPPORT = {"kernel_type": "RBF", "kernel_params": [0.01, 0.0, 3.0], "support_vectors": listed(300 * 32)}
ROWS = Feed("100n 32")
case("ml.SVMRegressor", ROWS, coefficients=listed(300), rho=[0.5], n_supports=300, **SUPPORT)
PAIRS = {"coefficients": listed(600), "rho": listed(3), "vectors_per_class": [100] * 3}
case("ml.SVMClassifier", ROWS, **PAIRS, **SUPPORT, **CLASSES)


def forests(count: int = 50, forks: int = 63) -> None:
    """Full trees, with their nodes numbered level by level."""
    tree, node = np.divmod(np.arange(count * (2 * forks + 1)), 2 * forks + 1)
    fork, features, values = node < forks, (7 * node + tree) % 32, np.array(listed(node.size), f32)
    nodes = {"treeids": tree, "nodeids": node, "featureids": features, "values": values}
    nodes |= {"truenodeids": (2 * node + 1) * fork, "falsenodeids": (2 * node + 2) * fork}
    nodes |= {"modes": np.where(fork, "BRANCH_LEQ", "LEAF")}
    leaves = {"treeids": tree[~fork], "nodeids": node[~fork], "weights": values[~fork]}

    def named(prefix: str, columns: dict) -> dict:
        return {f"{prefix}_{key}": column.tolist() for key, column in columns.items()}

    targets, classes = named("target", leaves | {"ids": 0 * node[~fork]}), leaves | {"ids": node[~fork] % 3}
    case("ml.TreeEnsembleRegressor", ROWS, n_targets=1, **named("nodes", nodes), **targets)
    labels = {"classlabels_int64s": [0, 1, 2], "outputs": 2}
    case("ml.TreeEnsembleClassifier", ROWS, **named("nodes", nodes), **named("class", classes), **labels)
    links = {"featureids": features[fork]}
    for side, child in (("true", 2 * node[fork] + 1), ("false", 2 * node[fork] + 2)):
        ends = child >= forks
        links[f"{side}leafs"] = ends.astype(int)
        links[f"{side}nodeids"] = tree[fork] * (forks + ends) + child - forks * ends
    tensors = {"nodes_splits": values[fork], "leaf_weights": values[~fork]}
    tensors["nodes_modes"] = np.zeros(count * forks, np.uint8)
    rest = {key: numpy_helper.from_array(value) for key, value in tensors.items()}
    rest |= {"tree_roots": list(range(0, count * forks, forks)), "leaf_targetids": targets["target_ids"]}
    case("ml.TreeEnsemble", ROWS, n_targets=1, **named("nodes", links), **rest)


forests()
