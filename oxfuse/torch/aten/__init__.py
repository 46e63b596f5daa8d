"""Rules for ATen's operators, a family in each file. `table.py` says how they are written."""

from oxfuse.torch.aten import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    comparisons,
    convolutions,
    creation,
    embeddings,
    indexing,
    losses,
    norms,
    optimizers,
    padding,
    pools,
    products,
    random,
    reductions,
    scans,
    sorting,
    special,
    views,
)
