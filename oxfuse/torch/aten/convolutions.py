"""Convolutions, with their gradients."""

from collections.abc import Sequence
from typing import Any

import torch

from oxfuse import ops
from oxfuse.frontend.gradients.transforms import vjp
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.images import Ints, for_each_axis
from oxfuse.torch.aten.table import decomposition, only_wanted, rule


@rule("convolution", one_type=True)
def convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Array:
    stride, padding, dilation, more = (
        for_each_axis(each, x.ndim - 2) for each in (stride, padding, dilation, output_padding)
    )
    if transposed:
        return nn.conv_transpose(x, weight, bias, stride, padding, more, groups, dilation)
    return nn.conv(x, weight, bias, stride, padding, dilation, groups)


@rule("convolution_backward")
def convolution_backward(
    g: Array,
    x: Array,
    weight: Array,
    bias_shape: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    mask: Sequence[bool],
) -> list[Array | None]:
    def forward(x: Array, weight: Array) -> Array:
        return convolution(x, weight, None, stride, padding, dilation, transposed, output_padding, groups)

    found = *vjp(forward, x, weight)[1](g), ops.sum(g, [0, *range(2, g.ndim)])
    return only_wanted(mask, *found)


@decomposition("_convolution")
def _without_switches(*args: Any) -> Any:
    return torch.convolution(*args[:9])


@decomposition("conv_tbc")
def _time_first(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, padding: int = 0) -> torch.Tensor:
    return (
        torch.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, padding)
        .permute(2, 0, 1)
        .contiguous()
    )
