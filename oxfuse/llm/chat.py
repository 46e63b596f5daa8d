"""A model's chat template, run in Jinja's sandbox with what transformers offers it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from oxfuse.errors import InvalidModel, InvalidPrompt

if TYPE_CHECKING:
    from jinja2 import Template

Message: TypeAlias = Mapping[str, Any]

# A prompt must not depend on the clock. Llama 3's template uses this date when it is given none.
_TODAY = datetime(2024, 7, 26)
# transformers' tags that mark what to train on.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    tokens: Mapping[str, str]
    """`bos_token` and the like."""

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation, and the opening of the assistant's turn."""
        template = self._compiled
        try:
            return template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None, **self.tokens
            )
        except InvalidPrompt:
            raise
        except Exception as error:  # A template is a program, and can fail as any does.
            raise InvalidPrompt(f"the chat template failed: {type(error).__name__}: {error}") from None

    @cached_property
    def _compiled(self) -> "Template":
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda format: _TODAY.strftime(format))
        del sandbox.filters["random"], sandbox.globals["lipsum"]
        try:
            return sandbox.from_string(_GENERATION_TAG.sub(r"\1with\2", self.source))
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise InvalidModel(f"the chat template is not valid Jinja: {error}") from None


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise InvalidPrompt(f"the chat template refuses these messages: {reason}")


def checked_message(message: object) -> Message:
    """The message, with its content as one string."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidPrompt('a message is like {"role": "user", "content": "Hello"}')
    content = message.get("content")
    if isinstance(content, list) and all(
        isinstance(x, Mapping) and type(x.get("text")) is str for x in content
    ):
        return {**message, "content": "".join(part["text"] for part in content)}
    if not isinstance(content, str) and not (content is None and "tool_calls" in message):
        raise InvalidPrompt("the `content` of a message is a string, or a list of parts with `text`")
    return message
