"""Tells a language model from a graph, and makes up prompts for it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from oxfuse.errors import InvalidAttribute
from oxfuse.evidence.inputs import draw
from oxfuse.formats.files import accessing
from oxfuse.formats.sources import HUB, HUB_URI
from oxfuse.graph.dtypes import INT64


def is_language_model(source: object) -> bool:
    """Whether it is a GGUF file or a folder, here or on the Hub."""
    if isinstance(source, str) and source.startswith(HUB):
        parts = HUB_URI.fullmatch(source)
        return (
            not parts or source.endswith("/") or PurePosixPath(parts["file"]).suffix.lower() in ("", ".gguf")
        )
    if not isinstance(source, str | os.PathLike):
        return False
    with accessing(path := Path(source)):
        if not path.is_file():  # A pipe can be read only once.
            return path.is_dir()
        with path.open("rb") as file:
            return file.read(4) == b"GGUF" or path.suffix.lower() == ".gguf"


def refuse_graph_options(**options: object) -> None:
    for name, value in options.items():
        if value:
            raise InvalidAttribute(
                f"a language model takes no `{name}`; its prompts are random, sized by --dim"
            )


@dataclass(frozen=True)
class Lengths:
    """How many prompts there are, the tokens of the longest, and how many are generated after each."""

    batch: int
    prompt: int
    generated: int

    def chosen(self, dims: Mapping[str, int], context: int) -> "Lengths":
        """With the sizes that `dims` gives. The others shrink to fit the context."""
        for name, size in dims.items():
            if name not in vars(self):
                raise InvalidAttribute(
                    f"a language model has no dimension `{name}`; it has {', '.join(vars(self))}"
                )
            # The first token comes with the prefill, so it takes two to decode one.
            minimum = 2 if name == "generated" else 1
            if not isinstance(size, int) or size < minimum:
                raise InvalidAttribute(f"the size of `{name}` is a whole number from {minimum}, not {size!r}")
        room = context - dims.get("prompt", context // 2)
        generated = dims.get("generated", max(min(self.generated, room), 2))
        prompt = dims.get("prompt", max(min(self.prompt, context - generated), 1))
        if prompt + generated > context:
            raise InvalidAttribute(
                f"{prompt} tokens and {generated} more do not fit the context of {context}"
            )
        return replace(self, batch=dims.get("batch", self.batch), prompt=prompt, generated=generated)

    def prompts(self, key: str, vocabulary: int) -> list[list[int]]:
        """Random token ids, which need no tokenizer."""
        drawn: list[list[int]] = draw(key, (self.batch, self.prompt), INT64, vocabulary).tolist()
        return drawn
