"""A JSON Lines file of prompts."""

from dataclasses import dataclass
from typing import Any

from oxfuse.errors import InvalidPrompt
from oxfuse.formats.documents import parse


@dataclass(frozen=True)
class PromptLine:
    prompt: Any
    seed: int | None = None
    id: str | int | None = None
    """The caller's own label, which comes back with the result."""
    location: str | None = None


def read_prompts(data: bytes) -> list[PromptLine]:
    """A line is a prompt, or an object with `prompt` or `messages`, and perhaps `seed` and `id`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidPrompt(
            "the text is not UTF-8; save it as that", location=f"byte {error.start}"
        ) from None
    lines = []
    # A JSON string may hold other characters that `splitlines` would break at.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                lines.append(_read_line(line, f"line {number}"))
            except InvalidPrompt as error:
                error.location = f"line {number}"
                raise
    if not lines:
        raise InvalidPrompt("the file has no prompts")
    return lines


def _read_line(line: str, location: str) -> PromptLine:
    root = parse(line.encode(), InvalidPrompt)
    if not isinstance(root.value, dict):
        return PromptLine(root.value, location=location)
    fields = root.fields(optional=("prompt", "messages", "seed", "id"))
    if ("prompt" in fields) == ("messages" in fields):
        raise InvalidPrompt("expected either `prompt` or `messages`")
    prompt = fields["prompt"].value if "prompt" in fields else fields["messages"].of(list)
    seed = fields["seed"].of(int) if "seed" in fields else None
    if seed is not None and not 0 <= seed < 2**64:
        raise InvalidPrompt(f"a seed is from 0 and below 2**64, not {seed}")
    if not isinstance(label := root.value.get("id"), str | int | None):
        raise InvalidPrompt(f"an id is a string or a whole number, not {fields['id']}")
    return PromptLine(prompt, seed, label, location)
