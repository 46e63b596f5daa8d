"""The operator table. Importing a family registers its operators."""

from oxfuse.onnx.operators import attention as attention
from oxfuse.onnx.operators import casts as casts
from oxfuse.onnx.operators import elementwise as elementwise
from oxfuse.onnx.operators import gguf as gguf
from oxfuse.onnx.operators import images as images
from oxfuse.onnx.operators import indexing as indexing
from oxfuse.onnx.operators import linalg as linalg
from oxfuse.onnx.operators import microsoft as microsoft
from oxfuse.onnx.operators import microsoft_attention as microsoft_attention
from oxfuse.onnx.operators import microsoft_decoding as microsoft_decoding
from oxfuse.onnx.operators import mixers as mixers
from oxfuse.onnx.operators import ml as ml
from oxfuse.onnx.operators import nn as nn
from oxfuse.onnx.operators import norms as norms
from oxfuse.onnx.operators import packing as packing
from oxfuse.onnx.operators import quantization as quantization
from oxfuse.onnx.operators import quantized_products as quantized_products
from oxfuse.onnx.operators import recurrent as recurrent
from oxfuse.onnx.operators import reductions as reductions
from oxfuse.onnx.operators import searching as searching
from oxfuse.onnx.operators import shapes as shapes
from oxfuse.onnx.operators import spectral as spectral
from oxfuse.onnx.operators import text as text
from oxfuse.onnx.operators import windows as windows
from oxfuse.onnx.operators.registry import find_operator as find_operator
