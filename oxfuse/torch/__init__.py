"""PyTorch programs with the same bits on every machine: `exact()`, and `torch.compile(backend="oxfuse")`."""

from oxfuse.numerics.mode import ieee_mode

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("oxfuse.torch needs PyTorch: install oxfuse with its extra `torch`.")
    raise

with ieee_mode():
    from oxfuse.torch.modes import exact

__all__ = ["exact"]
