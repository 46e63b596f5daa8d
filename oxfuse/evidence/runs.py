"""One run of a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from oxfuse.backends.executable import Outputs
from oxfuse.evidence.inputs import Inputs, draws_inputs, gather
from oxfuse.evidence.manifests import Manifest, manifest_of, model_digests
from oxfuse.evidence.settings import Settings
from oxfuse.formats.sources import located
from oxfuse.runtime.api import Source


@dataclass(frozen=True)
class Run:
    inputs: Mapping[str, Any]
    outputs: Outputs
    manifest: Manifest | None
    """What `json.dump` writes and `replay` takes, if it was asked for."""


def run(
    model: Source,
    inputs: Inputs = (),
    *,
    random: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    manifest: bool = False,
    skip: Iterable[str] = (),
    **options: Any,
) -> Run:
    """Run a model once. `options` are those of `oxfuse.compile`, and `skip` names passes to leave out.

    With `random`, or with `dims` and no `inputs`, each input that is not given is drawn from the seed.
    """
    settings, source = Settings.of(skip, options), located(model)
    graph = settings.load(source)
    digests = model_digests(source) if manifest else None
    fed = gather(graph, inputs, dims, seed, draws_inputs(random, dims, inputs))
    outputs = settings.compile(graph).run(fed.feeds, seed)
    return Run(fed.feeds, outputs, digests and manifest_of(digests, settings, seed, fed, outputs))
