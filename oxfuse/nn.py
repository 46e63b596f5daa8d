"""The composites of neural networks, for traced functions and lazy tensors."""

from oxfuse.frontend.vocabulary import publish as _publish
from oxfuse.ops import nn as _source

__all__ = list(_source.__all__)
globals().update(_publish(_source, __all__, __name__))
