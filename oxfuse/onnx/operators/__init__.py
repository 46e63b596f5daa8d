"""The operator table. Importing a family registers its operators.

Most models need only the families here. Those in `rarer.py` wait for a model that needs one of them.
"""

from importlib import import_module

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.onnx.operators import activations as activations
    from oxfuse.onnx.operators import casts as casts
    from oxfuse.onnx.operators import control as control
    from oxfuse.onnx.operators import conv_and_pool as conv_and_pool
    from oxfuse.onnx.operators import elementwise as elementwise
    from oxfuse.onnx.operators import images as images
    from oxfuse.onnx.operators import indexing as indexing
    from oxfuse.onnx.operators import linalg as linalg
    from oxfuse.onnx.operators import norms as norms
    from oxfuse.onnx.operators import optimizers as optimizers
    from oxfuse.onnx.operators import reductions as reductions
    from oxfuse.onnx.operators import registry
    from oxfuse.onnx.operators import shapes as shapes
    from oxfuse.onnx.operators import softmax as softmax

COMMON = {name: min(versions) for name, versions in registry.OPERATORS.items()}
"""The operators of these families, each with the opset from which they alone define it."""


def find_operator(name: str, opset: int) -> registry.Operator:
    if name not in COMMON or opset < COMMON[name]:
        import_module(f"{__name__}.rarer")
    return registry.find_operator(name, opset)
