"""The operator table. Importing a family registers its operators."""

from oxfuse.onnx.operators import elementwise as elementwise
from oxfuse.onnx.operators import images as images
from oxfuse.onnx.operators import indexing as indexing
from oxfuse.onnx.operators import linalg as linalg
from oxfuse.onnx.operators import nn as nn
from oxfuse.onnx.operators import norms as norms
from oxfuse.onnx.operators import quantization as quantization
from oxfuse.onnx.operators import quantized_products as quantized_products
from oxfuse.onnx.operators import reductions as reductions
from oxfuse.onnx.operators import shapes as shapes
from oxfuse.onnx.operators import windows as windows
from oxfuse.onnx.operators.registry import find_operator as find_operator
