"""Boxes: values whose structure is known only at run time.

A box is a scalar of the type HOST. It holds a list (a sequence), None (an empty optional), a
dict (a map), or an array of any rank. Only the runtime's own primitives touch one, and they never
change what it holds. A caller feeds and receives the contents.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import HOST, Data, DType, frozen
from oxfuse.graph.spec import Spec


def box(contents: object) -> Data:
    return np.array((contents,), HOST)


def unbox(boxed: Data) -> Any:
    return boxed.item()[0]


class BoxSpec(Spec):
    """An input or output that is not a tensor of a known rank.

    `containers` names what lies around the tensors, outermost first: "optional", "sequence" or
    "map". `dtype` is that of the tensors, and `shape` is what the model declares: only a hint.
    """

    containers: tuple[str, ...]

    def __init__(
        self, shape: Iterable[Dim | str], dtype: DTypeLike, name: str, containers: tuple[str, ...] = ()
    ) -> None:
        super().__init__(shape, dtype, name)
        vars(self)["containers"] = containers

    @property
    def value_type(self) -> tuple[DType, Shape]:
        return HOST, ()

    @property
    def required(self) -> bool:
        return self.containers[:1] != ("optional",)

    def convert(self, feed: Any) -> Data:
        return box(self._contents(feed, self.containers))

    def _contents(self, feed: Any, containers: tuple[str, ...]) -> object:
        match containers:
            case ():
                return frozen(super().convert(feed))
            case ("optional", *_):
                return None if feed is None else self._contents(feed, containers[1:])
            case ("sequence", *_) if isinstance(feed, list | tuple):
                return [self._contents(item, containers[1:]) for item in feed]
            case ("map", *_) if isinstance(feed, Mapping):
                if len(containers) == 1:
                    super().convert(list(feed.values()))
                return dict(feed)
        found = type(feed).__name__
        raise self._wrong_type(found, expected=f"a {containers[0]} of {self.dtype}")

    def _identity(self) -> tuple[object, ...]:
        return *super()._identity(), self.containers

    def __repr__(self) -> str:
        return f"BoxSpec({list(self.shape)!r}, {self.dtype.name!r}, {self.name!r}, {self.containers!r})"
