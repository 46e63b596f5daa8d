"""The `tokenizers` library, in version 1 or in the version 0 that transformers requires."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tokenizers

from oxfuse.errors import InvalidModel, InvalidPrompt

_IS_VERSION_0 = tokenizers.__version__.startswith("0.")


class LibraryTokenizer:
    def __init__(
        self, description: str, file: str, extra_token: str, is_special: Callable[[str], bool]
    ) -> None:
        """`extra_token` is added to those of the description, and is not special.

        The added tokens whose names `is_special` accepts are special, whatever the description says.
        """
        self._file, self._lock = file, threading.Lock()
        with self._blaming_the_file():
            library: Any = tokenizers.Tokenizer.from_str(description)
            library.add_tokens([tokenizers.AddedToken(extra_token, normalized=False)])
            ready, added = _compiled(library)
            if unmarked := [x for x in added.values() if not x.special and is_special(x.content)]:
                library.add_special_tokens(list(map(_as_special, unmarked)))
                ready, added = _compiled(library)
        self._library, self.added_tokens = ready, added

    def token_to_id(self, token: str) -> int | None:
        id: int | None = self._library.token_to_id(token)
        return id

    def encode(self, text: str, special_tokens: bool) -> list[int]:
        """Without `special_tokens`, none is put around the text or matched in it."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidPrompt(f"the prompt is not valid Unicode at character {error.start}") from None
        options = {"add_special_tokens": special_tokens}
        with self._lock, self._blaming_the_file():
            if _IS_VERSION_0:
                self._library.encode_special_tokens = not special_tokens
            else:
                options["encode_special_tokens"] = not special_tokens
            return list(self._library.encode(text, **options).ids)

    def decode(self, ids: list[int]) -> str:
        with self._lock, self._blaming_the_file():
            return str(self._library.decode(ids))

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # Version 0 raises plain Exceptions, and a panic is not even that.
            raise InvalidModel(f"the tokenizer in `{self._file}` is not valid: {error}") from None


def _compiled(library: Any) -> tuple[Any, dict[int, tokenizers.AddedToken]]:
    """The tokenizer ready for use, and its added tokens by id."""
    if _IS_VERSION_0:
        library.no_padding()
        library.no_truncation()
        return library, library.get_added_tokens_decoder()
    library.padding = library.truncation = None
    ready = library.compile()
    return ready, ready.added_tokens


def _as_special(token: tokenizers.AddedToken) -> tokenizers.AddedToken:
    flags = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip", "normalized")}
    return tokenizers.AddedToken(token.content, special=True, **flags)
