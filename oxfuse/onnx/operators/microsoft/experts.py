"""Mixtures of experts. A loop visits the experts that were chosen, each with its own tokens."""

import math
import operator as arithmetic
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.onnx.operators.microsoft.features import refuse
from oxfuse.onnx.operators.operands import check_shape, chosen, fixed_size, wide
from oxfuse.onnx.operators.quantization import by_blocks
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays
from oxfuse.ops.packing import regroup
from oxfuse.ops.quantization import dequantize

_Activation = Callable[[Array], Array]


@dataclass(frozen=True)
class _Layer:
    """One matrix for each expert. Packed ones stay packed, and are decoded when they are used."""

    weights: Array
    bias: Array | None
    scales: Array | None = None
    zero_points: Array | None = None
    bits: int = 0

    def __call__(self, x: Array, expert: Array) -> Array:
        matrix = self.weights[expert] if self.scales is None else self._decoded(self.scales[expert], expert)
        y = x @ wide(matrix).mT
        return y if self.bias is None else y + self.bias[expert]

    def _decoded(self, scales: Array, expert: Array) -> Array:
        codes = regroup(self.weights[expert], 8, self.bits, self.weights.shape[2] * 8 // self.bits)
        if self.zero_points is None:
            zero = ops.full(scales.shape, 1 << self.bits - 1, codes.dtype)
        else:
            zero = regroup(self.zero_points[expert], 8, self.bits, scales.shape[-1])
        if scales.ndim == 1:
            return dequantize(codes, scales[:, None], zero[:, None])
        return by_blocks(
            dequantize,
            codes,
            scales,
            zero,
            1,
            fixed_size(codes.shape[1] // scales.shape[1], "a block's size"),
        )


def _activation(
    name: str, fusion: int, alpha: float, beta: float, limit: float, limit_after: int
) -> _Activation:
    def swiglu(x: Array) -> Array:
        if fusion not in (1, 2):
            raise InvalidAttribute(f"swiglu needs a swiglu_fusion of 1 or 2, not {fusion}")
        gate, linear = (x[:, 0::2], x[:, 1::2]) if fusion == 1 else ops.split(x, 2, axis=1)
        gate = gate if limit_after else ops.minimum(gate, limit)
        gate = gate * nn.sigmoid(gate * alpha)
        gate = ops.minimum(gate, limit) if limit_after else gate
        return gate * (ops.clip(linear, -limit, limit) + beta)

    functions: dict[str, _Activation] = {
        "gelu": partial(nn.gelu, approximate="tanh"),
        "identity": lambda x: x,
        "relu": nn.relu,
        "silu": nn.silu,
        "swiglu": swiglu,
    }
    return chosen(functions, name, "activation_type")


def _mixed(
    input: Array, choices: Array, shares: Array, first: _Layer, activation: _Activation, second: _Layer
) -> Array:
    """`choices` and `shares` are [tokens, k]. A token's terms are added in the order of its choices."""
    tokens, k = choices.shape
    x = ops.reshape(wide(input), (tokens, input.shape[-1]))

    def visit(carries: Arrays, experts: Arrays) -> tuple[Arrays, Arrays]:
        (results,), (expert,) = carries, experts
        slots = ops.flat_nonzero(ops.equal(choices, expert))
        return [ops.scatter(results, slots, second(activation(first(x[slots // k], expert)), expert))], []

    (results,), _ = ops.scan(
        visit, [ops.zeros((tokens * k, x.shape[1]), x.dtype)], [ops.unique_values(choices)]
    )
    terms = ops.reshape(results, (tokens, k, x.shape[1])) * shares[..., None]
    return ops.astype(
        ops.reshape(reduce(arithmetic.add, ops.unstack(terms, axis=1)), input.shape), input.dtype
    )


def _best(scores: Array, k: int, layer: _Layer) -> Array:
    check_shape(scores, "router_probs", (None, layer.weights.shape[0]))
    return ops.first_in_order(scores, k, 1, descending=True)


def _shares(weights: Array, choices: Array, normalize: int) -> Array:
    shares = ops.take_along_axis(weights, choices)
    return shares / ops.sum(shares, 1, keepdims=True) if normalize else shares


@operator("com.microsoft.MoE")
def mixture(
    input: Array,
    router_probs: Array,
    fc1_experts_weights: Array,
    fc1_experts_bias: Array | None = None,
    fc2_experts_weights: Array | None = None,
    fc2_experts_bias: Array | None = None,
    fc3_experts_weights: Array | None = None,
    fc3_experts_bias: Array | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Array:
    refuse("MoE", fc3_experts_weights=fc3_experts_weights, use_sparse_mixer=use_sparse_mixer)
    if fc2_experts_weights is None:
        raise InvalidAttribute("fc2_experts_weights must be given")
    first, second = (
        _Layer(fc1_experts_weights, fc1_experts_bias),
        _Layer(fc2_experts_weights, fc2_experts_bias),
    )
    choices = _best(router_probs, k, first)
    shares = _shares(nn.softmax(wide(router_probs)), choices, normalize_routing_weights)
    activation = _activation(
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        swiglu_limit_after_activation,
    )
    return _mixed(input, choices, shares, first, activation, second)


@operator("com.microsoft.QMoE")
def quantized_mixture(
    input: Array,
    router_probs: Array,
    fc1_experts_weights: Array,
    fc1_scales: Array | None = None,
    fc1_experts_bias: Array | None = None,
    fc2_experts_weights: Array | None = None,
    fc2_scales: Array | None = None,
    fc2_experts_bias: Array | None = None,
    fc3_experts_weights: Array | None = None,
    fc3_scales: Array | None = None,
    fc3_experts_bias: Array | None = None,
    fc1_zero_points: Array | None = None,
    fc2_zero_points: Array | None = None,
    fc3_zero_points: Array | None = None,
    router_weights: Array | None = None,
    fc1_global_scale: Array | None = None,
    fc2_global_scale: Array | None = None,
    fc1_act_scale: Array | None = None,
    fc2_act_scale: Array | None = None,
    fc1_act_block_scale: Array | None = None,
    fc2_act_block_scale: Array | None = None,
    *,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Array:
    """The shape of the scales gives the size of a block. Activations are never rounded."""
    refuse(
        "QMoE",
        fc3_experts_weights=fc3_experts_weights,
        quant_type=quant_type != "int",
        use_sparse_mixer=use_sparse_mixer,
        weights_prepacked=weights_prepacked > 0,
    )
    if fc1_scales is None or fc2_experts_weights is None or fc2_scales is None:
        raise InvalidAttribute("fc1_scales, fc2_experts_weights and fc2_scales must be given")
    bits1, bits2 = (bits or expert_weight_bits for bits in (fc1_expert_weight_bits, fc2_expert_weight_bits))
    if fc3_expert_weight_bits not in (None, bits1) and swiglu_fusion:
        raise InvalidAttribute("with swiglu_fusion, fc3_expert_weight_bits must be those of fc1")
    first = _Layer(fc1_experts_weights, fc1_experts_bias, fc1_scales, fc1_zero_points, bits1)
    second = _Layer(fc2_experts_weights, fc2_experts_bias, fc2_scales, fc2_zero_points, bits2)
    choices = _best(router_probs, k, first)
    if router_weights is None:
        # Unlike MoE, ONNX Runtime's QMoE normalizes these whatever the attribute says.
        shares = nn.softmax(ops.take_along_axis(wide(router_probs), choices))
    else:
        shares = _shares(wide(router_weights), choices, normalize_routing_weights)
    activation = _activation(
        activation_type,
        swiglu_fusion,
        activation_alpha,
        activation_beta,
        swiglu_limit,
        swiglu_limit_after_activation,
    )
    return _mixed(input, choices, shares, first, activation, second)
