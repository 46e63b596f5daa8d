"""The composites of neural networks, for traced functions and lazy tensors."""

from oxfuse.frontend.vocabulary import public as _public
from oxfuse.ops import nn as _nn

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

attention = _public(_nn.attention, __name__)
avg_pool = _public(_nn.avg_pool, __name__)
batch_norm = _public(_nn.batch_norm, __name__)
conv = _public(_nn.conv, __name__)
conv_transpose = _public(_nn.conv_transpose, __name__)
elu = _public(_nn.elu, __name__)
embedding = _public(_nn.embedding, __name__)
gelu = _public(_nn.gelu, __name__)
group_norm = _public(_nn.group_norm, __name__)
hardswish = _public(_nn.hardswish, __name__)
instance_norm = _public(_nn.instance_norm, __name__)
layer_norm = _public(_nn.layer_norm, __name__)
leaky_relu = _public(_nn.leaky_relu, __name__)
log_softmax = _public(_nn.log_softmax, __name__)
max_pool = _public(_nn.max_pool, __name__)
mish = _public(_nn.mish, __name__)
relu = _public(_nn.relu, __name__)
rms_norm = _public(_nn.rms_norm, __name__)
sigmoid = _public(_nn.sigmoid, __name__)
silu = _public(_nn.silu, __name__)
softmax = _public(_nn.softmax, __name__)
softplus = _public(_nn.softplus, __name__)
