"""Finds backends through the entry-point group `oxfuse`."""

import sys
import warnings
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NoReturn

import pluggy

from oxfuse.backends import protocol
from oxfuse.backends.protocol import Backend
from oxfuse.errors import BackendError, PluginWarning
from oxfuse.graph.model import Graph, Node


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
    return dict(_discover(tuple(sys.path)))


def available_backends() -> dict[str, Backend]:
    """The backends that can run on this machine, by name."""
    return {name: found for name, found in installed_backends().items() if not _why_not(found)}


def find_backend(backend: str | Backend) -> Backend:
    if isinstance(backend, str):
        installed = installed_backends()
        if backend not in installed:
            raise BackendError(f"there is no backend `{backend}`; installed are {', '.join(installed)}")
        backend = installed[backend]
    _check_shape(backend)
    if reason := _why_not(backend):
        raise BackendError(f"the backend `{backend.name}` is unavailable: {reason}")
    return backend


def _why_not(backend: Backend) -> str | None:
    try:
        return backend.unavailable_reason()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _check_shape(backend: object) -> None:
    for member in ("name", "unavailable_reason", "supports", "compile"):
        if not hasattr(backend, member):
            raise BackendError(f"{backend!r} is not a backend: it has no `{member}`")


@lru_cache(maxsize=1)
def _discover(search_path: tuple[str, ...]) -> dict[str, Backend]:
    found: dict[str, Backend] = {}
    # The built-in backends go first, so that no plugin can take their names.
    for entry in sorted(
        entry_points(group="oxfuse"), key=lambda e: (not e.value.startswith("oxfuse."), e.name)
    ):
        try:
            backends = {backend.name: backend for backend in _load(entry)}
            if taken := sorted(backends.keys() & found.keys()):
                raise BackendError(f"another plugin has the backend `{taken[0]}`")
            found |= backends
        except (Exception, SystemExit) as error:
            reason = f"the plugin `{entry.name}` ({entry.value}) is broken: {type(error).__name__}: {error}"
            found.setdefault(entry.name, BrokenPlugin(entry.name, reason))
            warnings.warn(reason, PluginWarning, stacklevel=1)
    return found


def _load(entry: EntryPoint) -> list[Backend]:
    """Each plugin gets a manager of its own, so that one's failure cannot end another's hook call."""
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
