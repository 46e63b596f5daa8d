"""Maps a model over batches on a Dask cluster. It needs `pip install 'oxfuse[distributed]'`."""

from __future__ import annotations

import math
import pickle
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import length_hint
from typing import Any, TypeVar
from uuid import uuid4

from distributed import Client, Future, Worker, WorkerPlugin, get_client, get_worker
from distributed.comm.addressing import get_address_host
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from oxfuse.backends.executable import Outputs
from oxfuse.errors import BackendError, InvalidAttribute, OutputsDiffer, OxfuseError
from oxfuse.evidence.comparison import tensors_of, type_of
from oxfuse.graph.feeds import Feeds
from oxfuse.graph.pickling import SameVersion
from oxfuse.numerics.digests import digest
from oxfuse.runtime.api import Source, compile
from oxfuse.runtime.model import Model

__all__ = ["map_batches"]

Item = TypeVar("Item")

# For each thread of the cluster: one batch that runs, and one on its way.
_BATCHES_PER_THREAD = 2
# How long a recheck waits for a second worker, such as one that is being restarted.
_SECONDS_TO_WAIT = 60


def map_batches(
    model: Model | Source,
    batches: Iterable[Feeds],
    *,
    client: Client | None = None,
    recheck: float = 0.0,
    seed: int = 0,
    progress: bool = True,
) -> Iterator[Outputs]:
    """`model.run(batch, seed)` for each batch, in order. Batches are read only a little ahead.

    The share `recheck` of them runs again on another worker, and any difference is an `OutputsDiffer`.
    `client` defaults to the current one. The progress bar shows on a terminal or in a notebook.
    """
    if not (isinstance(recheck, Real) and 0 <= recheck <= 1):
        raise InvalidAttribute(f"recheck is a share from 0 to 1, not {recheck!r}")
    try:
        client = client or get_client()
    except ValueError:
        raise BackendError("there is no Dask client; make a `distributed.Client` first") from None
    shipment = _Shipment(model if isinstance(model, Model) else compile(model))
    results = _Job(client, shipment, recheck, seed).results(batches)
    return _with_bar(results, length_hint(batches) or None) if progress else results


def _with_bar(results: Iterator[Outputs], total: int | None) -> Iterator[Outputs]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    hidden = not (console.is_terminal or console.is_jupyter)
    # The caller's loop runs while the bar shows, and what it prints must stay on stdout.
    with Progress(*columns, console=console, disable=hidden, redirect_stdout=False) as bar:
        yield from bar.track(results, total, description="batches")


class _Shipment(WorkerPlugin):
    """The model, which the scheduler hands once to each worker, also to those that join later."""

    def __init__(self, model: Model) -> None:
        self.name = f"oxfuse-{uuid4().hex}"
        recipe = model._portable()
        # Dask runs a task on each core, so one thread is the default there.
        recipe = partial(recipe, threads=recipe.keywords.get("threads", 1), picklable=False)
        self._model: bytes | Model = pickle.dumps((SameVersion(), recipe), pickle.HIGHEST_PROTOCOL)

    def setup(self, worker: Worker) -> None:
        self._lock = threading.Lock()

    def model(self) -> Model:
        """The first task compiles it: `setup` would block the worker's heartbeat, and could not raise."""
        with self._lock:
            if isinstance(self._model, bytes):
                _, recipe = pickle.loads(self._model)
                self._model = recipe()
            return self._model


def _run(shipment: str, feeds: bytes, seed: int) -> tuple[str, Outputs]:
    """On a worker: its address, and the outputs."""
    worker = get_worker()
    plugin: Any = worker.plugins[shipment]
    return worker.address, plugin.model().run(pickle.loads(feeds), seed)


def _run_for_digests(shipment: str, feeds: bytes, seed: int) -> tuple[str, dict[str, str]]:
    address, outputs = _run(shipment, feeds, seed)
    return address, _digests(outputs)


def _digests(outputs: Outputs) -> dict[str, str]:
    return {name: f"{type_of(x)} {digest(x)}" for name, x in tensors_of(outputs).items()}


@dataclass
class _Batch:
    number: int
    feeds: bytes
    """Pickled at once: an iterator may refill one array, and Dask would look for keys in a dict."""
    first: Future[Any]
    result: tuple[str, Outputs] | None = None
    second: Future[Any] | None = None


@dataclass
class _Job:
    client: Any
    shipment: _Shipment
    share: float
    seed: int

    def results(self, batches: Iterable[Feeds]) -> Iterator[Outputs]:
        self.client.register_plugin(self.shipment)
        try:
            started = self._ahead(self._start(number, feeds) for number, feeds in enumerate(batches))
            yield from map(self._finish, self._ahead(map(self._start_recheck, started)))
        finally:
            if self.client.status == "running":
                self.client.unregister_worker_plugin(self.shipment.name)

    def _ahead(self, items: Iterable[Item]) -> Iterator[Item]:
        """The same items, each taken early enough to keep the cluster busy. The cluster may grow."""
        waiting: deque[Item] = deque()
        room = 0
        for count, item in enumerate(items):
            if not count % max(room, 1):
                room = _BATCHES_PER_THREAD * max(sum(self.client.nthreads().values()), 1)
            waiting.append(item)
            while len(waiting) > room:
                yield waiting.popleft()
        yield from waiting

    def _start(self, number: int, feeds: Feeds) -> _Batch:
        packed = pickle.dumps(feeds, pickle.HIGHEST_PROTOCOL)
        future = self.client.submit(_run, self.shipment.name, packed, self.seed, pure=False)
        return _Batch(number, packed, future)

    def _start_recheck(self, batch: _Batch) -> _Batch:
        """The chosen batches are evenly spread, from the first on. A failed one raises in its turn."""
        chosen = math.ceil((batch.number + 1) * self.share) > math.ceil(batch.number * self.share)
        if chosen and batch.first.exception() is None:  # type: ignore[no-untyped-call]
            batch.result = batch.first.result()
            batch.second = self._elsewhere(batch, batch.result[0])
        return batch

    def _elsewhere(self, batch: _Batch, address: str) -> Future[Any]:
        """On another host if there is one. Dask may ignore the wish, or else dead workers would hang it."""
        while not (others := self.client.nthreads().keys() - {address}):
            try:
                self.client.wait_for_workers(2, _SECONDS_TO_WAIT)
            except TimeoutError:
                raise BackendError("recheck needs a second worker, and the cluster has none") from None
        remote = {other for other in others if get_address_host(other) != get_address_host(address)}
        placing = {"workers": sorted(remote or others), "allow_other_workers": True, "pure": False}
        future: Future[Any] = self.client.submit(
            _run_for_digests, self.shipment.name, batch.feeds, self.seed, **placing
        )
        return future

    def _finish(self, batch: _Batch) -> Outputs:
        try:
            address, outputs = batch.result or batch.first.result()
            if batch.second is not None:
                self._compare(batch, batch.second, address, outputs)
        except OxfuseError as error:
            error.add_note(f"in batch {batch.number}")
            raise
        return outputs

    def _compare(self, batch: _Batch, second: Future[Any], address: str, outputs: Outputs) -> None:
        other, digests = second.result()
        while other == address:
            other, digests = self._elsewhere(batch, address).result()
        if digests != _digests(outputs):
            problem = f"batch {batch.number} has other bits on {other} than on {address}: one is faulty"
            raise OutputsDiffer(problem, batch=batch.number, workers=(address, other))
