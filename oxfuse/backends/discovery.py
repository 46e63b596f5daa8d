"""Finds backends through the entry-point group `oxfuse`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Container
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

import pluggy

from oxfuse.backends import protocol
from oxfuse.backends.protocol import Backend
from oxfuse.errors import BackendError, PluginWarning
from oxfuse.graph.model import Graph, Node

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# No plugin can take these names, so they are found without a search of the installed packages.
_BUILT_IN = ("cpu", "cuda", "reference")
# What a plugin sees if it asks for the backends while it is being loaded.
_found_so_far: ContextVar[dict[str, Backend]] = ContextVar("found_so_far")


@dataclass(frozen=True)
class BrokenPlugin(Backend):
    """Stands in the list for a plugin that failed, so that its error can be shown."""

    name: str
    reason: str

    def unavailable_reason(self) -> str:
        return self.reason

    def supports(self, node: Node) -> bool:
        return False

    def compile(self, graph: Graph, **options: Any) -> NoReturn:
        raise BackendError(self.reason)


def installed_backends() -> dict[str, Backend]:
    """Every backend by name, also those that cannot run here. `unavailable_reason()` says why."""
    loading = _found_so_far.get(None)
    return dict(_discover(tuple(sys.path)) if loading is None else loading)


def available_backends() -> dict[str, Backend]:
    """The backends that can run on this machine, by name."""
    return {name: found for name, found in installed_backends().items() if not why_unavailable(found)}


def find_backend(backend: str | Backend) -> Backend:
    if isinstance(backend, str) and backend in _BUILT_IN:
        backend = _built_in(backend)
    if isinstance(backend, str):
        installed = installed_backends()
        if backend not in installed:
            raise BackendError(f"there is no backend `{backend}`; installed are {', '.join(installed)}")
        backend = installed[backend]
    _check_shape(backend)
    if reason := why_unavailable(backend):
        raise BackendError(f"the backend `{backend.name}` is unavailable: {reason}")
    return backend


@cache
def _built_in(name: str) -> Backend:
    """Always the same object, since compiled models are remembered by their backend."""
    backends: list[Backend] = import_module(f"oxfuse.backends.{name}").oxfuse_backends()
    return backends[0]


def why_unavailable(backend: Backend) -> str | None:
    try:
        return backend.unavailable_reason()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _check_shape(backend: Any) -> None:
    for member in ("name", "unavailable_reason", "supports", "compile"):
        if not hasattr(backend, member):
            raise BackendError(f"{backend!r} is not a backend: it has no `{member}`")
    if not isinstance(backend.name, str) or not backend.name:
        raise BackendError(f"a backend's name is a string that is not empty, not {backend.name!r}")


@lru_cache(maxsize=1)
def _discover(search_path: tuple[str, ...]) -> dict[str, Backend]:
    from importlib.metadata import entry_points  # Slow to import, and only a search needs it.

    # The built-in backends go first, so that no plugin can take their names.
    entries = sorted(entry_points(group="oxfuse"), key=lambda e: (not e.value.startswith("oxfuse."), e.name))
    found: dict[str, Backend] = {}
    broken = []
    token = _found_so_far.set(found)
    try:
        for entry in entries:
            try:
                found |= _by_name(_load(entry), taken=found)
            except (Exception, SystemExit) as error:
                problem = (
                    f"the plugin `{entry.name}` ({entry.value}) is broken: {type(error).__name__}: {error}"
                )
                broken.append(BrokenPlugin(entry.name, problem))
    finally:
        _found_so_far.reset(token)
    # Last, so that a broken plugin keeps no working one from its name.
    for plugin in broken:
        found.setdefault(plugin.name, plugin)
        warnings.warn(plugin.reason, PluginWarning, stacklevel=1)
    return found


def _by_name(backends: list[Backend], taken: Container[str]) -> dict[str, Backend]:
    named = {}
    for backend in backends:
        if backend.name in taken or backend.name in named:
            raise BackendError(f"there is already a backend `{backend.name}`")
        named[backend.name] = backend
    return named


def _load(entry: EntryPoint) -> list[Backend]:
    """Each plugin gets a manager of its own, so that one's failure cannot end another's hook call."""
    if entry.name in _BUILT_IN and entry.value == f"oxfuse.backends.{entry.name}":
        return [_built_in(entry.name)]
    manager = pluggy.PluginManager("oxfuse")
    manager.add_hookspecs(protocol)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    if not manager.hook.oxfuse_backends.get_hookimpls():
        raise BackendError("it has no `oxfuse_backends` marked with `oxfuse.hookimpl`")
    backends = [backend for result in manager.hook.oxfuse_backends() for backend in result]
    for backend in backends:
        _check_shape(backend)
    return backends
