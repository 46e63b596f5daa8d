"""Boxes: values whose structure is known only at run time.

A box is a scalar of the type HOST. It holds a list or Items (a sequence), None (an empty optional), a
dict (a map), or an array of any rank. Only the runtime's own primitives touch one, and they never
change what it holds. A caller feeds and receives the contents.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import HOST, Data, DType, frozen
from oxfuse.graph.spec import Spec

# The type and rank of the array in a box, or None if it holds something else.
Form: TypeAlias = tuple[DType, int] | None


def box(contents: object) -> Data:
    return np.array((contents,), HOST)


def unbox(boxed: Data) -> Any:
    return boxed.item()[0]


def form_of(contents: object) -> Form:
    return (contents.dtype, contents.ndim) if isinstance(contents, np.ndarray) else None


class Items(Sequence[Any]):
    """A window on a list that only grows, so that appending, or erasing at an end, takes constant time."""

    __slots__ = ("_shared", "_start", "_stop")

    def __init__(self, shared: list[Any], start: int, stop: int) -> None:
        self._shared, self._start, self._stop = shared, start, stop

    @classmethod
    def of(cls, items: Sequence[Any]) -> "Items":
        return items if type(items) is cls else cls(list(items), 0, len(items))

    def __len__(self) -> int:
        return self._stop - self._start

    def __getitem__(self, index: Any) -> Any:
        return self._shared[range(self._start, self._stop)[index]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._shared[self._start : self._stop])

    def appended(self, item: object) -> "Items":
        if self._stop < len(self._shared):
            return Items([*self, item], 0, len(self) + 1)
        self._shared.append(item)
        return Items(self._shared, self._start, self._stop + 1)

    def inserted(self, index: int, item: object) -> "Items":
        if index == len(self):
            return self.appended(item)
        items = self._shared[self._start : self._stop]
        items.insert(index, item)
        return Items(items, 0, len(items))

    def erased(self, index: int) -> "Items":
        # The list keeps what has been erased alive, so it is left behind once that is half of it.
        if index in (0, len(self) - 1) and 2 * len(self) > len(self._shared):
            return Items(self._shared, self._start + (index == 0), self._stop - (index != 0))
        items = self._shared[self._start : self._stop]
        del items[index]
        return Items(items, 0, len(items))


def is_sequence(contents: object) -> TypeGuard[Sequence[Any]]:
    return type(contents) in (Items, list)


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
                # A view is never handed to the caller as it is. One of objects may hold anything.
                plain = None if containers[1:] or self.dtype.hasobject else self.dtype
                return [
                    x.view()
                    if type(x) is np.ndarray and x.dtype is plain
                    else self._contents(x, containers[1:])
                    for x in feed
                ]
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
