"""Text and chats to token ids, and back."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from oxfuse.errors import InvalidPrompt
from oxfuse.llm.chat import ChatTemplate, Message, checked_message
from oxfuse.llm.tokenizer_library import LibraryTokenizer

# Two of Unicode's noncharacters, which are set aside for a program's internal use. In a rendered chat,
# the first makes the next character plain text, and the second stands for one of the template's tokens.
_ESCAPE = "\ufdd0"
_PLACEHOLDER = "\ufdd1oxfuse\ufdd1"
# Many files name only the token that ends a document, though their chat template ends a turn with these.
_ENDS_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|end|>")
# A GGUF file names one end token, which in a chat model is seldom the one that ends a document.
_ENDS_OF_DOCUMENT = ("<|endoftext|>", "<|end_of_text|>", "<eos>")
# Many files fail to mark the tokens that delimit turns as special.
_CONTROL_NAME = re.compile(r"<[|\uff5c].+[|\uff5c]>|<(start|end)_of_turn>")


class Tokenizer:
    def __init__(
        self,
        description: str,
        file: str,
        template: ChatTemplate | None,
        *,
        prefix: Sequence[int] = (),
        unused: Collection[int] = (),
        eos: str | None = None,
    ) -> None:
        """`description` is the text of a tokenizer.json.

        `prefix` starts every text but a chat, whose template sees to that. `unused` ids have no text.
        """
        bounds = [template.tokens.get(role) for role in ("bos_token", "eos_token")] if template else []
        self._library = LibraryTokenizer(
            description,
            file,
            _PLACEHOLDER,
            lambda name: name in bounds or bool(_CONTROL_NAME.fullmatch(name)),
        )
        self.template, self._prefix = template, list(prefix)
        self._placeholder = self._library.token_to_id(_PLACEHOLDER)
        added = self._library.added_tokens
        self._special = {token.content: (id, token) for id, token in added.items() if token.special}
        self._silent = {self._placeholder, *unused, *(id for id, _ in self._special.values())}
        ends = [eos or "", *(name for name in _ENDS_OF_TURN if template and name in template.source)]
        ends += [name for name in _ENDS_OF_DOCUMENT if name in self._special]
        self.eos = frozenset(id for name in ends if (id := self._library.token_to_id(name)) is not None)

    def encode(self, text: str) -> list[int]:
        """In a plain text, a special token's name is that token."""
        return self._prefix + self._library.encode(text, special_tokens=True)

    def encode_chat(self, messages: Sequence[object]) -> list[int]:
        """Only the template can write a special token. In a message, its name is text."""
        if self.template is None:
            raise InvalidPrompt("this model has no chat template; give the prompt as a string")
        checked: list[Message] = [checked_message(message) for message in messages]
        rendered = self.template.render(self._escaped(checked))
        special_ids: list[int] = []

        def substitute(match: re.Match[str]) -> str:
            if match[0].startswith(_ESCAPE):
                return match[0][1:]
            name = match[0] if match[0] in self._special else match[0].strip()
            special_ids.append(self._special[name][0])
            return _PLACEHOLDER

        # The library is told to match no special token, and still splits the text at each placeholder.
        patterns = [
            r"\s*" * token.lstrip + re.escape(token.content) + r"\s*" * token.rstrip
            for _, token in map(self._special.__getitem__, self._special_names_in(rendered))
        ]
        text = re.sub("|".join([f"{_ESCAPE}.", *patterns]), substitute, rendered)
        ids = self._library.encode(text, special_tokens=False)
        if sum(id == self._placeholder for id in ids) != len(special_ids):
            raise InvalidPrompt("a message holds U+FDD1, which is not a character")
        specials = iter(special_ids)
        return [next(specials) if id == self._placeholder else id for id in ids]

    def has_text(self, id: int) -> bool:
        return id not in self._silent

    def decode(self, ids: Sequence[int]) -> str:
        return self._library.decode([id for id in ids if self.has_text(id)])

    def _special_names_in(self, text: str) -> list[str]:
        """Longest first, which is the order in which they match."""
        return sorted((name for name in self._special if name in text), key=len, reverse=True)

    @cached_property
    def _beginnings(self) -> set[str]:
        return {name[:size] for name in self._special for size in range(1, len(name))}

    def _escaped(self, value: Any) -> Any:
        """With an escape wherever a special token starts, or could with the help of the text that follows."""
        if isinstance(value, Mapping):
            return {self._escaped(key): self._escaped(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._escaped(inner) for inner in value]
        if not isinstance(value, str):
            return value
        trimmed = value.rstrip()
        longest = max(map(len, self._special), default=0)
        tails = [tail for size in range(1, longest) if (tail := trimmed[-size:]) in self._beginnings]
        patterns = [_ESCAPE, *map(re.escape, self._special_names_in(value))]
        patterns += [rf"{re.escape(tail)}\s*\Z" for tail in tails]
        return re.sub(f"(?={'|'.join(patterns)})", _ESCAPE, value)
