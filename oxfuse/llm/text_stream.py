"""Turns tokens into text as they come, up to the first stop string."""

from collections.abc import Sequence

from oxfuse.llm.tokenizer import Tokenizer

_INCOMPLETE = "\ufffd"
_MAX_CHARACTER_BYTES = 4


class TextStream:
    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stop: Sequence[str]) -> None:
        self._tokenizer, self._stop = tokenizer, stop
        self.stopped = False
        # A token's text may depend on the one before it: SentencePiece drops the space that starts a text.
        # The prompt's last character may take a token for each of its bytes.
        tails = (list(prompt[-count:]) for count in range(1, _MAX_CHARACTER_BYTES + 1))
        self._context = next((tail for tail in tails if _INCOMPLETE not in tokenizer.decode(tail)), [])
        self._pending: list[int] = []
        self._held = ""

    def add(self, token: int | None, is_last: bool) -> str:
        """The text that is now certain. With None for the token, it only ends the stream."""
        if token is not None and self._tokenizer.has_text(token):
            self._pending.append(token)
        new = self._pending_text()
        text = self._held + new
        if starts := [start for stop in self._stop if (start := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(starts)]
        if is_last:
            return text
        if new.endswith(_INCOMPLETE) or not self._pending:
            return ""
        self._context, self._pending = self._pending, []
        certain = len(text) - self._possible_stop(text)
        self._held = text[certain:]
        return text[:certain]

    def _pending_text(self) -> str:
        decode = self._tokenizer.decode
        before, whole = decode(self._context), decode(self._context + self._pending)
        return whole[len(before) :] if whole.startswith(before) else decode(self._pending)

    def _possible_stop(self, text: str) -> int:
        """The length of the longest end of the text that starts a stop string."""
        sizes = (size for stop in self._stop for size in range(1, len(stop)) if text.endswith(stop[:size]))
        return max(sizes, default=0)
