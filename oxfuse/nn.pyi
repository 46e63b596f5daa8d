# Written by scripts/make_stubs.py.
from typing import Any

from oxfuse.frontend.lazy.tensor import Tensor

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hardswish",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "mish",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]

def attention(
    query: Any, key: Any, value: Any, /, mask: Any = ..., *, scale: Any = ..., causal: bool = ...
) -> Tensor: ...
def avg_pool(
    x: Any,
    /,
    kernel_size: Any,
    stride: Any = ...,
    padding: Any = ...,
    ceil_mode: bool = ...,
    count_include_pad: bool = ...,
) -> Tensor: ...
def batch_norm(
    x: Any, /, mean: Any, var: Any, scale: Any = ..., bias: Any = ..., *, eps: float = ...
) -> Tensor: ...
def conv(
    x: Any,
    /,
    weight: Any,
    bias: Any = ...,
    stride: Any = ...,
    padding: Any = ...,
    dilation: Any = ...,
    groups: int = ...,
) -> Tensor: ...
def conv_transpose(
    x: Any,
    /,
    weight: Any,
    bias: Any = ...,
    stride: Any = ...,
    padding: Any = ...,
    output_padding: Any = ...,
    groups: int = ...,
    dilation: Any = ...,
) -> Tensor: ...
def elu(x: Any, /, alpha: float = ...) -> Tensor: ...
def embedding(indices: Any, table: Any, /) -> Tensor: ...
def gelu(x: Any, /, approximate: str = ...) -> Tensor: ...
def group_norm(x: Any, /, groups: int, scale: Any = ..., bias: Any = ..., *, eps: float = ...) -> Tensor: ...
def hardswish(x: Any, /) -> Tensor: ...
def instance_norm(x: Any, /, scale: Any = ..., bias: Any = ..., *, eps: float = ...) -> Tensor: ...
def layer_norm(
    x: Any, /, scale: Any = ..., bias: Any = ..., *, axis: Any = ..., eps: float = ...
) -> Tensor: ...
def leaky_relu(x: Any, /, negative_slope: Any = ...) -> Tensor: ...
def log_softmax(x: Any, /, axis: int = ...) -> Tensor: ...
def max_pool(
    x: Any,
    /,
    kernel_size: Any,
    stride: Any = ...,
    padding: Any = ...,
    dilation: Any = ...,
    ceil_mode: bool = ...,
) -> Tensor: ...
def mish(x: Any, /) -> Tensor: ...
def relu(x: Any, /) -> Tensor: ...
def rms_norm(x: Any, /, scale: Any = ..., *, axis: Any = ..., eps: float = ...) -> Tensor: ...
def sigmoid(x: Any, /) -> Tensor: ...
def silu(x: Any, /) -> Tensor: ...
def softmax(x: Any, /, axis: Any = ...) -> Tensor: ...
def softplus(x: Any, /) -> Tensor: ...
