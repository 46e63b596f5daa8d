"""Recording rules into a graph, and running that graph on tensors."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from oxfuse import ops
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import BackendError, IndexOutOfRange
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import UINT64, DType
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder
from oxfuse.runtime.api import compile
from oxfuse.runtime.collector import collector_paused
from oxfuse.runtime.model import run_donating
from oxfuse.torch.aten.checks import CHECK
from oxfuse.torch.generators import next_key
from oxfuse.torch.openmp import CoreClaim
from oxfuse.torch.tensors import Layout, element_type, shared, wrapped


@contextmanager
def recording(origin: Origin) -> Iterator[Recorder]:
    recorder = Recorder(Limits(), evaluate)
    recorder.merges = True
    with collector_paused(), recorder.recording(origin):
        yield recorder


def new_input(shape: Shape, dtype: DType, name: str | None = None) -> Array:
    builder = ops.recorder().builder
    return Array(builder.input(Spec(shape, dtype, name or f"input{len(builder.inputs)}")))


def finished(outputs: Sequence[Array], names: Sequence[str] | None = None) -> Graph:
    values = [y.value for y in outputs]
    return ops.recorder().builder.finish(values, names or [f"output{i}" for i in range(len(values))])


class Program:
    """A graph over tensors. Its inputs are those tensors, then any other feeds, then keys to draw with."""

    def __init__(self) -> None:
        self._layouts: list[Layout | None] = []
        self._draws = 0

    def tensor(self, shape: Shape, dtype: torch.dtype, layout: Layout) -> Array:
        """Add an input."""
        self._layouts.append(layout if layout.order or layout.repeated else None)
        return layout.read(new_input(layout.stored_shape(shape), element_type(dtype)), shape)

    def key(self) -> Array:
        """Add an input that is drawn from PyTorch's generator in each run."""
        self._draws += 1
        return new_input((), UINT64)

    def compile(self, graph: Graph, device: torch.device, options: Mapping[str, Any]) -> None:
        settings = _settings(device, options)
        self.model, self._device = compile(graph, picklable=False, **settings), device
        self._claim = CoreClaim(settings.get("threads") or 1)

    def run(
        self,
        tensors: Sequence[torch.Tensor],
        others: Sequence[Any] = (),
        generator: torch.Generator | None = None,
        donated: int = 0,
    ) -> list[torch.Tensor]:
        """The outputs in row-major order. Or one of the first `donated` tensors, updated in place."""
        if self._device.type == "cpu":
            return self._run([x if x.is_cpu else x.cpu() for x in tensors], others, generator, donated)
        # PyTorch shares only the tensors of its current GPU. Without one, the results come back to the host.
        with torch.cuda.device(self._device):
            return [y.to(self._device) for y in self._run(tensors, others, generator, 0)]

    def _run(
        self, tensors: Sequence[torch.Tensor], others: Sequence[Any], generator: Any, donated: int
    ) -> list[torch.Tensor]:
        feeds = [shared(layout.stored(x) if layout else x) for x, layout in zip(tensors, self._layouts)]
        feeds += others
        feeds += [np.array(next_key(generator), UINT64) for _ in range(self._draws)]
        try:
            with self._claim:
                results = run_donating(self.model, feeds, range(donated))
        except IndexOutOfRange as error:
            if error.operator == CHECK:
                kind = torch.linalg.LinAlgError if str(error.node).startswith("linalg.") else RuntimeError
                raise kind(error.node) from None
            raise
        updated = dict(zip(map(id, feeds[:donated]), tensors))
        return [updated[id(y)] if id(y) in updated else wrapped(y) for y in results]


def _settings(device: torch.device, options: Mapping[str, Any]) -> dict[str, Any]:
    if device.type == "cpu":
        return {"threads": torch.get_num_threads(), **options}
    if device.type == "cuda":
        return {"backend": "cuda", "device": device.index}
    raise BackendError(f"oxfuse computes on PyTorch's devices cpu and cuda, not on {device.type}")
