"""Which Python code a traced function runs, and the variables and attributes that this code reads."""

import dis
import functools
import gc
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

# Their own state never changes what a function records.
_TRUSTED = {"oxfuse", "numpy", "ml_dtypes"}
# Nor does the state of these and of what they call, though it changes all the time.
_IGNORED = {"importlib", "logging", "warnings"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}
# Attributes that say nothing of a list's items or an array's elements.
_SHALLOW = {"append", "shape", "dtype", "ndim", "size"}
_REFLECTION = {"getattr", "hasattr", "vars", "dir", "attrgetter", "methodcaller", "eval", "exec"}
_REFLECTION |= {"__dict__", "__getattribute__", "__reduce_ex__", "MATCH_CLASS"}


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def is_trusted(module: object) -> bool:
    return _package(module) in _TRUSTED


def is_library(module: object) -> bool:
    """Whether the module of this name is ours, NumPy's or the standard library's."""
    return is_trusted(module) or _is_standard(_package(module))


def _is_standard(name: str) -> bool:
    if name not in sys.stdlib_module_names:
        return False
    # A user's `code.py` or `signal.py` may shadow the standard one.
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is None or str(file).startswith((sys.base_prefix, sys.base_exec_prefix))


class Reads(NamedTuple):
    globals: frozenset[str]
    cells: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    deep: frozenset[str]
    """The variables and attributes that it uses for more than `log.append(...)` or `data.shape`."""
    reflects: bool
    """Whether it may read attributes whose names it computes."""


@functools.lru_cache(1024)
def reads_of(code: CodeType) -> Reads:
    """The names that the code loads, with those of the functions defined inside it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    loads = [(step, steps[i + 1 : i + 3]) for i, step in enumerate(steps)]
    loads = [(step, following) for step, following in loads if not _only_counts(following)]

    def loaded(opnames: set[str], skipping: Collection[str] = ()) -> frozenset[str]:
        return frozenset(
            step.argval
            for step, following in loads
            if step.opname in opnames
            and not (following[0].opname in _ATTRIBUTE_LOADS and following[0].argval in skipping)
        )

    variables, attributes = loaded(_GLOBAL_LOADS), loaded(_ATTRIBUTE_LOADS)
    deep = loaded(_GLOBAL_LOADS | _CELL_LOADS | _ATTRIBUTE_LOADS, skipping=_SHALLOW)
    reflects = not _REFLECTION.isdisjoint(variables | attributes | {step.opname for step in steps})
    inner = [reads_of(each) for each in code.co_consts if isinstance(each, CodeType)]
    return Reads(
        variables.union(*(each.globals for each in inner)),
        loaded(_CELL_LOADS).union(*(each.cells for each in inner)),
        attributes.union([code.co_name], *(each.attributes for each in inner)),
        loaded({"IMPORT_NAME"}),
        deep.union(*(each.deep for each in inner)),
        reflects or any(each.reflects for each in inner),
    )


def _only_counts(following: list[dis.Instruction]) -> bool:
    """Whether the load before these starts `count += 1` or `counts[0] += 1`.

    If those were reads, each trace would make all the others stale.
    """
    if len(following) < 2 or following[0].opname not in _CONSTANT_LOADS:
        return False
    step = following[1]
    return step.argrepr == "+=" if step.opname == "BINARY_OP" else (step.opname, step.arg) == ("COPY", 2)


@contextmanager
def code_that_runs() -> Iterator[dict[tuple[CodeType, int], dict[str, Any]]]:
    """Collects the code that this thread enters, with its globals, except what trusted packages do."""
    ran: dict[tuple[CodeType, int], dict[str, Any]] = {}
    standard = functools.cache(_is_standard)
    # Nearly every call is to one of these modules.
    trusted: set[object] = set()

    # Finalizers and the garbage collector's callbacks interrupt the function, and are no part of it.
    collecting: set[int] = set()

    def before_collection(phase: str, _: object) -> None:
        collecting.add(threading.get_ident())

    def after_collection(phase: str, _: object) -> None:
        if phase == "stop":
            collecting.discard(threading.get_ident())

    def note(frame: FrameType, event: str, _: object) -> None:
        if event != "call" or frame.f_globals.get("__name__") in trusted:
            return
        if is_trusted(module := frame.f_globals.get("__name__")):
            trusted.add(module)
            return
        if threading.get_ident() in collecting:
            return
        # The standard library counts when it works for the user, as `UserDict` and `astuple` do.
        for_user = False
        caller: FrameType | None = frame
        while caller and (package := _package(caller.f_globals.get("__name__"))) not in _TRUSTED:
            if package in _IGNORED and standard(package):
                return
            for_user = for_user or not standard(package)
            caller = caller.f_back
        if not for_user:
            return
        ran[frame.f_code, id(frame.f_globals)] = frame.f_globals

    # Debuggers and coverage tools use the trace hook, and profilers the other: take one that is free.
    profiled = sys.getprofile() is not None
    install: Callable[[Any], None] = sys.settrace if profiled else sys.setprofile
    previous: Any = sys.gettrace() if profiled else None
    gc.callbacks.insert(0, before_collection)
    gc.callbacks.append(after_collection)
    try:
        install(note)
        yield ran
    finally:
        install(previous)
        gc.callbacks.remove(before_collection)
        gc.callbacks.remove(after_collection)
