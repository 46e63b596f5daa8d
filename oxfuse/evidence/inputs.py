"""A model's feeds, from files and from a seed."""

import hashlib
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oxfuse import errors
from oxfuse.evidence.sizing import complete_sizes, containers_of, declared_inputs, known_sizes
from oxfuse.formats.files import AnyPath
from oxfuse.formats.tensors import each_once, named_file, read_entries
from oxfuse.graph import dims as dimensions
from oxfuse.graph.dtypes import BOOL, COMPLEX, FLOATS, INEXACT, INTEGERS, OBJECT, Data, DType, real_dtype
from oxfuse.graph.feeds import by_name
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.spec import Spec, as_shape
from oxfuse.numerics._types import from_pairs
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import Source, compile, read

# Arrays by name, a file, or several files. `NAME=FILE` gives a file's one tensor to that input.
Inputs: TypeAlias = Mapping[str, Any] | AnyPath | Sequence[AnyPath]

_SEQUENCE_LENGTH = 2
_WORDS = np.array(["the", "same", "bits", "on", "every", "machine"], OBJECT)


@dataclass(frozen=True)
class Fed:
    feeds: dict[str, Any]
    made_up: tuple[str, ...]
    sizes: dict[str, int]
    """Those with which the random feeds were made."""


def random_inputs(model: Source, dims: Mapping[str, int] | None = None, seed: int = 0) -> dict[str, Any]:
    """Feeds that the model accepts. They have the same bits on every machine."""
    return gather(read(model, None, fold_defaults=True), (), dims, seed, random=True).feeds


def draws_inputs(random: bool, dims: Mapping[str, int] | None, inputs: Inputs) -> bool:
    """Sizes with no inputs ask for random ones too."""
    return random or bool(dims and not inputs)


def gather(
    graph: Graph,
    inputs: Inputs,
    dims: Mapping[str, int] | None,
    seed: int,
    random: bool,
    preferred: Mapping[str, int] | None = None,
    mask: str | None = None,
) -> Fed:
    """The given inputs, and with `random`, seeded ones for the rest. `complete_sizes` sizes those."""
    specs = declared_inputs(graph)
    feeds = given_inputs(specs, inputs, graph.limits)
    missing = [spec for spec in specs if spec.required and spec.name not in feeds]
    if missing and not random and not inputs:
        names = ", ".join(f"`{spec.name}`" for spec in missing)
        raise errors.InputsNeeded(f"the model needs {names}: give --inputs FILE, or --random")
    by_name(specs, feeds | {spec.name: None for spec in missing if random})
    known = known_sizes(graph, dims or {}, feeds)
    if not missing:
        return Fed(feeds, (), {})
    sizes = complete_sizes(graph, known, preferred)
    masks = {spec.name for spec in missing if spec.name == mask or "mask" in spec.name.lower()}
    feeds = _accepted(graph, feeds, missing, Sizes(sizes), seed, masks)
    return Fed(
        {s.name: feeds[s.name] for s in specs if s.name in feeds}, tuple(s.name for s in missing), sizes
    )


def given_inputs(specs: Sequence[Spec], inputs: Inputs, limits: Limits) -> dict[str, Any]:
    feeds = read_inputs(specs, inputs, limits)
    for spec in specs:
        items: list[Any] = []
        while "sequence" in containers_of(spec) and (key := f"{spec.name}[{len(items)}]") in feeds:
            items.append(feeds.pop(key))
        if items:
            feeds[spec.name] = items
        elif spec.name in feeds and not containers_of(spec):
            feeds[spec.name] = Spec.convert(spec, feeds[spec.name])
    return feeds


def read_inputs(specs: Sequence[Spec], inputs: Inputs, limits: Limits, boxes: bool = False) -> dict[str, Any]:
    """The inputs by name, as they were given. With `boxes`, a file may give one as a dict of its ends."""
    if isinstance(inputs, Mapping):
        return dict(inputs)
    dtypes = {spec.name: spec.dtype for spec in specs}
    feeds: dict[str, Data] = {}
    unnamed = []
    for file in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        name, path = named_file(file, dtypes)
        tensors = each_once(path, read_entries(path, dtypes, limits, boxes))
        if name is not None:
            if len(tensors) != 1 and name not in tensors:
                raise errors.InvalidTensorFile(f"`{path}` holds {list(tensors)}, and none is `{name}`")
            tensors = {name: tensors.get(name, next(iter(tensors.values())))}
        if "" in tensors:
            unnamed.append(tensors.pop(""))
        for twice in tensors.keys() & feeds.keys():
            raise errors.DuplicateName(f"the input `{twice}` is given twice", name=twice)
        feeds |= tensors
    unfed = [spec.name for spec in specs if spec.required and spec.name not in feeds]
    if len(unnamed) > len(unfed):
        problem = f"{len(unnamed)} files name no input, and {len(unfed)} inputs are left; use NAME=FILE"
        raise errors.InputCount(problem, expected=len(unfed), found=len(unnamed))
    return feeds | dict(zip(unfed, unnamed))


def _accepted(
    graph: Graph, given: dict[str, Any], specs: Sequence[Spec], sizes: Sizes, seed: int, masks: set[str]
) -> dict[str, Any]:
    """Inputs may be indices, lengths or scales. Where random ones are refused, plainer ones are tried."""
    tables = table_sizes(graph, sizes)

    def made(integers: int | None, scales: int | None) -> dict[str, Any]:
        feeds = dict(given)
        for spec in specs:
            if spec.name in masks:
                fill: int | None = 1
            elif spec.dtype in INEXACT:
                fill = scales if len(spec.shape) < 2 else None
            else:
                fill = None if spec.dtype == OBJECT else integers
            feeds[spec.name] = _feed(spec, sizes, seed, tables.get(spec.name), fill)
        return feeds

    if all(spec.dtype in INEXACT for spec in specs) and not any(node.new_symbols for node in graph.nodes):
        return made(None, None)
    model, refusals = compile(graph), []
    for scales, integers in itertools.product((None, 1), (None, 1, 0)):
        feeds = made(integers, scales)
        try:
            model.run(feeds, seed)
        except (errors.IndexOutOfRange, errors.ShapeRule, errors.InvalidAttribute) as refusal:
            refusals.append(refusal)
        else:
            return feeds
    raise errors.InputsNeeded(f"the model refuses random inputs, so give --inputs FILE: {refusals[0]}")


def table_sizes(graph: Graph, sizes: Sizes) -> dict[str, int]:
    """For each input from which indices are computed, the length of the shortest axis that they index."""
    shortest: dict[Value, int] = {}

    def limit(value: Value, size: int) -> None:
        if value.dtype in INTEGERS:
            shortest[value] = min(size, shortest.get(value, size))

    for node in reversed(graph.nodes):
        indexes = node.op in ("take", "scatter")
        if indexes:
            length = node.inputs[0].shape[node.attributes.get("axis", 0)]
            if dimensions.symbols([length]) <= sizes.symbols.keys():
                limit(node.inputs[1], sizes[length])
        for size in [shortest[value] for value in node.outputs if value in shortest]:
            for value in node.inputs[:1] if indexes else node.inputs:
                limit(value, size)
    return {spec.name: shortest[x] for spec, x in zip(graph.inputs, graph.arguments) if x in shortest}


def _feed(spec: Spec, sizes: Sizes, seed: int, table: int | None, fill: int | None) -> Any:
    if "map" in containers_of(spec):
        raise errors.InputsNeeded(f"the input `{spec.name}` is a map, whose keys cannot be guessed")
    shape = sizes.shape(as_shape(spec.shape))
    shape = (_SEQUENCE_LENGTH,) * containers_of(spec).count("sequence") + shape
    if fill is None:
        array = draw(f"{seed} {spec.name}", shape, spec.dtype, table)
    else:
        array = cast(np.full(shape, fill), spec.dtype)
    return list(array) if "sequence" in containers_of(spec) else array


@ieee_mode()
def draw(key: str, shape: Sequence[int], dtype: DType, below: int | None = None) -> Data:
    """Floats of about a normal distribution, or integers. Manifests rely on these bits never changing."""
    if dtype in COMPLEX:
        return from_pairs(draw(key, [*shape, 2], real_dtype(dtype)))
    # NumPy keeps a bit generator's raw stream the same in every version, unlike its distributions.
    seed = int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest(), "little")
    raw = np.random.PCG64(seed).random_raw(math.prod(shape))
    if dtype in FLOATS:
        total = sum((raw >> np.uint64(shift)) & np.uint64(0xFFFF) for shift in (0, 16, 32, 48))
        return cast((np.asarray(total) / 2**16 - 2) * math.sqrt(3), dtype).reshape(shape)
    if dtype == OBJECT:
        return np.asarray(_WORDS[raw % len(_WORDS)]).reshape(shape)
    if dtype == BOOL:
        below = 2
    if dtype in INTEGERS and dtype.itemsize == 1:  # Pixels, or quantized values.
        below = min(below or 256, 256 if below is None else np.iinfo(dtype).max + 1)
    elif dtype in INTEGERS and below:
        below = min(below, np.iinfo(dtype).max)
    return cast(raw % below if below else raw % 3 + 1, dtype).reshape(shape)
