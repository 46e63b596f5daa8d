"""The families that are imported only when a model needs an operator beyond the common ones."""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.onnx.operators import attention as attention
    from oxfuse.onnx.operators import gguf as gguf
    from oxfuse.onnx.operators import legacy as legacy
    from oxfuse.onnx.operators import losses as losses
    from oxfuse.onnx.operators import microsoft as microsoft
    from oxfuse.onnx.operators import ml as ml
    from oxfuse.onnx.operators import packing as packing
    from oxfuse.onnx.operators import quantization as quantization
    from oxfuse.onnx.operators import quantized_matmul as quantized_matmul
    from oxfuse.onnx.operators import random as random
    from oxfuse.onnx.operators import recurrent as recurrent
    from oxfuse.onnx.operators import regions as regions
    from oxfuse.onnx.operators import resize as resize
    from oxfuse.onnx.operators import sampling as sampling
    from oxfuse.onnx.operators import searching as searching
    from oxfuse.onnx.operators import sequences as sequences
    from oxfuse.onnx.operators import spectral as spectral
    from oxfuse.onnx.operators import text as text
    from oxfuse.onnx.operators import transposed as transposed
