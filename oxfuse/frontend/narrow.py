"""The public element type that NumPy lacks. It stands apart since ml_dtypes is slow to import."""

from oxfuse.graph.dtypes import as_dtype

bfloat16 = as_dtype("bfloat16")
