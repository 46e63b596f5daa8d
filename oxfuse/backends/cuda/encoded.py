"""Describes a narrow or block-quantized weight to the templates of encoded.cuh."""

from functools import partial

import numpy as np

from oxfuse._kernels.decoding import GROUP_SIZE
from oxfuse.backends.cuda.expressions import stored_type
from oxfuse.backends.cuda.source import Source
from oxfuse.graph.dtypes import FLOAT16, FLOAT32, Data
from oxfuse.graph.views import Buffer
from oxfuse.weights.encoded import Encoded
from oxfuse.weights.store import Weight


def describe_encoded(source: Source, matrix: Encoded) -> str:
    """An expression that gives the Encoded."""
    source.include("encoded.cuh")
    parts = [None if part is None else _buffer(matrix, i, part) for i, part in enumerate(matrix.parts)]
    codes, scales, scale_supers, offsets, offset_supers = (source[x] if x else "nullptr" for x in parts)
    types = ", ".join(stored_type(x.dtype if x else FLOAT32) for x in (parts[0], parts[1], parts[3]))
    depth = matrix.shape[1] + -matrix.shape[1] % GROUP_SIZE
    name = f"Encoded<{matrix.form.name}, {matrix.bits}, {matrix.block}, {depth}, {types}>"
    return f"{name}{{{codes}, {{{scales}, {scale_supers}}}, {{{offsets}, {offset_supers}}}}}"


def _buffer(matrix: Encoded, number: int, part: Data) -> Buffer:
    dtype = np.dtype(np.uint16) if part.dtype == FLOAT16 else part.dtype
    return Buffer(
        dtype,
        part.shape,
        Weight.on_demand(dtype, part.shape, partial(part.view, dtype), (matrix.key, number)),
    )
