"""Attention is our composite: whole where no gradient is needed, and otherwise in its steps."""

import math

import numpy as np
import torch
from torch import Tensor

from oxfuse import ops
from oxfuse.numerics.mode import ieee_mode
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.attention import attend
from oxfuse.torch.aten.table import rule
from oxfuse.torch.overrides import override
from oxfuse.torch.tensors import element_type

_library = torch.library.Library("oxfuse", "DEF")
_library.define("attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale) -> Tensor")


def _result(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    scores = q @ k.mT
    shape = ((scores if mask is None else scores + mask.to(q.dtype)) @ v).shape
    return _laid_out_as(q, q.new_empty(shape))


def _laid_out_as(q: Tensor, y: Tensor) -> Tensor:
    """With the heads inside the positions, if they are in `q`. Programs count on that to merge them."""
    if q.ndim == y.ndim == 4 and q.stride(1) < q.stride(2):
        return y.transpose(1, 2).contiguous().transpose(1, 2)
    return y


@rule("oxfuse.attention")
def attention(q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float | None) -> Array:
    if not causal:
        return nn.attention(q, k, v, mask, scale=scale)
    # Unlike ours, PyTorch's triangle starts at the first key.
    for_q, for_k = nn.attention_factors(q, scale)
    return attend(q * for_q, k * for_k, v, 0, ops.iota(q.shape[-2]) + 1, additive=True)


@ieee_mode()
def _factors(q: Tensor, scale: float | None) -> tuple[float, float]:
    """Those of `nn.attention_factors`."""
    number = element_type(q.dtype).type
    signed = 1 / np.sqrt(number(int(q.shape[-1]))) if scale is None else number(scale)
    root = float(np.sqrt(abs(signed)))
    return -root if signed < 0 else root, root


def _in_steps(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    dropout: float = 0,
) -> Tensor:
    given, wide = q, torch.promote_types(q.dtype, torch.float32)
    q, k, v = q.to(wide), k.to(wide), v.to(wide)
    for_q, for_k = _factors(q, scale)
    scores = (q * for_q) @ (k * for_k).mT
    if causal:
        mask = q.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores + (
            torch.where(mask, q.new_zeros(()), -math.inf) if mask.dtype == torch.bool else mask
        )
    y = torch.dropout(torch._safe_softmax(scores, -1), dropout, True) @ v
    return _laid_out_as(given, y.to(given.dtype))


torch.library.register_fake("oxfuse::attention", _result, lib=_library)
# For a thread outside `exact`, which the override reaches too.
_library.impl("attention", _in_steps, "CompositeExplicitAutograd")


@override(torch.ops.aten.scaled_dot_product_attention.default)
def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if not q.dtype == k.dtype == v.dtype:
        raise RuntimeError(
            f"query, key and value must have one dtype, not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    if mask is not None and (causal or mask.dtype not in (torch.bool, torch.float32, q.dtype)):
        raise RuntimeError("attn_mask must be bool, float32 or of the query's dtype, and None if is_causal")
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    recorded = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (q, k, v, mask))
    transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    if dropout or recorded or transformed:
        return _in_steps(q, k, v, mask, causal, scale, dropout)
    return torch.ops.oxfuse.attention(q, k, v, mask, causal, scale)
