"""The domain `com.microsoft`. A few of its operators stand with the family whose code they share."""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.onnx.operators.microsoft import attention as attention
    from oxfuse.onnx.operators.microsoft import decoding as decoding
    from oxfuse.onnx.operators.microsoft import experts as experts
    from oxfuse.onnx.operators.microsoft import fused as fused
    from oxfuse.onnx.operators.microsoft import hashing as hashing
    from oxfuse.onnx.operators.microsoft import linear_attention as linear_attention
    from oxfuse.onnx.operators.microsoft import qlinear as qlinear
    from oxfuse.onnx.operators.microsoft import quantized as quantized
