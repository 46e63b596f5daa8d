"""Refusing, by name, a feature of an operator that is not supported."""

from oxfuse.errors import UnsupportedOperator
from oxfuse.ops.array import Array


def refuse(name: str, **features: object) -> None:
    for feature, used in features.items():
        if isinstance(used, Array) or used:
            raise UnsupportedOperator(f"`{feature}` is not supported", operators=(f"com.microsoft.{name}",))
