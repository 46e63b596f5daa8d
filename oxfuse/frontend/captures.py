"""Tells whether anything that a trace read, besides its inputs, has changed since.

The walk starts at the function, its fixed arguments and the globals of the code that ran. It follows
closures, defaults, the items of containers, and the attributes whose names that code reads.
"""

import array
import gc
import operator
import os
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from oxfuse.frontend.keys import SCALARS, slot_names, value_key
from oxfuse.frontend.lazy.tensor import Tensor
from oxfuse.frontend.reads import is_library, is_trusted, reads_of
from oxfuse.frontend.snapshots import as_numpy, snapshot_of
from oxfuse.graph.device_buffers import DeviceBuffer

_MISSING = object()
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
# Read by the interpreter or by a library, so that no code of the user's names them.
_IMPLICIT_ATTRIBUTES = {"__call__", "__wrapped__", "_mask", "_fill_value", "_rule"}
# Each holds other objects, and never swaps them.
_WRAPPERS: tuple[type, ...] = (
    *(tuple, frozenset, slice, partial, property, staticmethod, classmethod, type(cache(len))),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
    *(type({}.keys()), type({}.values()), type({}.items())),
)


class Captures:
    def __init__(self, roots: Iterable[Any], ran: Mapping[tuple[types.CodeType, int], dict[str, Any]]):
        # Two flat lists, so that a check is a loop in C.
        self._getters: list[Callable[[], Any]] = []
        self._expected: list[Any] = []
        _Walk(self._expect, ran).visit_all(roots)

    def _expect(self, getter: Callable[[], Any]) -> Any:
        self._expected.append(value := getter())
        self._getters.append(getter)
        return value

    def unchanged(self) -> bool:
        if all(map(operator.is_, map(operator.call, self._getters), self._expected)):
            return True
        return all(map(_same, map(operator.call, self._getters), self._expected))


def _same(a: Any, b: Any) -> bool:
    """The same object, or a number or text that was made again."""
    return a is b or (type(a) is type(b) and isinstance(a, SCALARS) and value_key(a) == value_key(b))


def _has_items(items_now: Callable[[], Collection[Any]], items: list[Any]) -> bool:
    now = items_now()
    return len(now) == len(items) and (all(map(operator.is_, now, items)) or all(map(_same, now, items)))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_users(kind: type) -> bool:
    # A class that `exec` or `make_dataclass` made may claim one of these modules.
    made = kind.__module__ in ("builtins", "types")
    return not kind.__flags__ & _IMMUTABLE_TYPE and (made or not is_library(kind.__module__))


class _Walk:
    def __init__(
        self,
        expect: Callable[[Callable[[], Any]], Any],
        ran: Mapping[tuple[types.CodeType, int], dict[str, Any]],
    ) -> None:
        self._expect = expect
        self._pending: list[Any] = []
        self._reads = {code: reads_of(code) for code, _ in ran}
        self._attributes = _IMPLICIT_ATTRIBUTES.union(*(each.attributes for each in self._reads.values()))
        self._reflects = any(each.reflects for each in self._reads.values())
        self._deep = _IMPLICIT_ATTRIBUTES.union(*(each.deep for each in self._reads.values()))
        if not self._attributes.isdisjoint(("environ", "getenv")):
            self._pending.append(os.environ)
        for (code, _), namespace in ran.items():
            if not is_library(namespace.get("__name__")):
                self._globals(code, namespace)

    def visit_all(self, roots: Iterable[Any]) -> None:
        self._pending += roots
        seen: dict[int, Any] = {}
        while self._pending:
            item = self._pending.pop()
            if type(item) not in SCALARS and id(item) not in seen:
                seen[id(item)] = item
                self._visit(item)

    def _follow(self, getter: Callable[..., Any], *arguments: Any) -> None:
        self._pending.append(self._expect(partial(getter, *arguments)))

    def _variable(self, name: str, everything: bool, getter: Callable[..., Any], *arguments: Any) -> None:
        value = self._expect(partial(getter, *arguments))
        if everything or name in self._deep or type(value) not in (list, deque, np.ndarray):
            self._pending.append(value)
        elif type(value) is np.ndarray:
            layout = value.shape, value.dtype
            self._expect(lambda: (value.shape, value.dtype) == layout)

    def _globals(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        reads = self._reads[code]
        everything = not reads.globals.isdisjoint(("globals", "eval", "exec"))
        self._names(namespace, reads.globals, everything)
        package = namespace.get("__package__") or ""
        for name in reads.imports:
            # The name is absolute, or relative to the package or to one above it.
            parts = package.split(".")
            for depth in range(len(parts) + 1):
                self._pending.append(sys.modules.get(".".join([*parts[:depth], name]).strip(".")))
            self._pending.append(sys.modules.get(name.partition(".")[0]))

    def _names(self, namespace: Mapping[str, Any], names: Iterable[str], everything: bool) -> None:
        """Follow these entries, and expect those that are absent to stay so."""
        wanted = set(names)
        if everything:
            wanted |= {name for name in list(namespace) if not str(name).startswith("__")}
            self._expect(partial(len, namespace))
        for name in wanted & namespace.keys():
            self._variable(name, everything, namespace.get, name, _MISSING)
        if absent := wanted - namespace.keys():
            self._expect(partial(namespace.keys().isdisjoint, absent))

    def _items(self, items_now: Callable[[], Collection[Any]]) -> None:
        items = list(items_now())
        self._expect(partial(_has_items, items_now, items))
        self._pending += items

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if issubclass(kind, types.ModuleType):
            if not is_library(item.__name__):
                # All of an installed package would be too much, and holds no weights of the user's.
                installed = "-packages" in str(vars(item).get("__file__"))
                self._names(vars(item), self._attributes, self._reflects and not installed)
        elif issubclass(kind, type):
            for base in item.__mro__:
                if _is_users(base):
                    self._names(vars(base), self._attributes, self._reflects)
        elif kind is types.FunctionType:
            self._function(item)
        else:
            self._held_by(item)
            self._instance(item)

    def _function(self, function: types.FunctionType) -> None:
        self._names(vars(function), self._attributes, False)
        if is_library(function.__globals__.get("__name__")):
            return
        self._expect(partial(getattr, function, "__code__"))
        if (reads := self._reads.get(function.__code__)) is None:
            return
        self._follow(getattr, function, "__defaults__")
        self._follow(getattr, function, "__kwdefaults__")
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if name in reads.cells:
                self._variable(name, False, _contents, cell)

    def _held_by(self, item: Any) -> None:
        """The items of a container, or the elements of an array."""
        kind = type(item)
        if issubclass(kind, dict):
            self._items(lambda: item)
            self._items(partial(dict.values, item))
        elif issubclass(kind, list | set | deque):
            self._items(lambda: item)
        elif issubclass(kind, _WRAPPERS):
            # Those of a tuple's subclass include its attributes, which are followed by name.
            self._pending += item if issubclass(kind, tuple) else gc.get_referents(item)
        elif issubclass(kind, weakref.ref):
            self._follow(item)
        elif kind in weakref.ProxyTypes:
            with suppress(ReferenceError):
                self._pending.append(item.__repr__.__self__)
        elif kind is Tensor:
            self._expect(partial(getattr, item, "_cell"))  # An assignment gives it another.
        elif kind is ContextVar:
            self._follow(item.get, _MISSING)
        elif issubclass(kind, np.ndarray) and item.dtype.hasobject:
            self._items(lambda: item.ravel().tolist())
        elif issubclass(kind, np.ndarray | np.void):
            self._expect(snapshot_of(item).is_current)
        elif issubclass(kind, bytearray | memoryview | array.array) or (
            hasattr(kind, "__array__") and not is_trusted(kind.__module__)
        ):
            # Another library's array, which may decline to become NumPy's.
            try:
                if not as_numpy(item).dtype.hasobject:
                    self._expect(snapshot_of(item).is_current)
            except (TypeError, ValueError, RuntimeError):
                self._expect_a_change()
        elif issubclass(kind, DeviceBuffer):
            self._expect_a_change()

    def _expect_a_change(self) -> None:
        """Of elements that cannot be checked. No two objects are the same."""
        self._expect(object)

    def _instance(self, item: Any) -> None:
        kind: type = type(item)
        if _is_users(kind):
            self._follow(type, item)
        trusted = is_trusted(kind.__module__)
        namespace = None
        if kind.__dictoffset__ or issubclass(kind, threading.local):
            with suppress(AttributeError):
                namespace = self._expect(partial(getattr, item, "__dict__"))
        if namespace is not None:
            names = _IMPLICIT_ATTRIBUTES if trusted else self._attributes
            self._names(namespace, names, self._reflects and not trusted)
        for name in () if trusted else slot_names(kind):
            if self._reflects or name in self._attributes:
                self._follow(getattr, item, name, _MISSING)
