"""Lossless compression of text: a range coder spends few bits on the tokens that GPT-2 expects.

The decoder must come to exactly the encoder's odds, or it picks another token and never recovers.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from constriction import stream
from gpt2 import GPT2
from numpy.typing import NDArray
from tokenizers import Tokenizer

import oxfuse as ox

MAGIC = b"oxz\x01"
# After the magic: the CRC-32 of all that follows it, then the fields of an Archive, all little-endian.
_CHECK = struct.Struct("<I")
_FIELDS = struct.Struct("<III")
_WORD = np.dtype("<u4")

# Is told how many tokens are done, and how many there are.
Progress = Callable[[int, int], object]


class CodecError(Exception):
    """The text or the file cannot be processed."""


class Archive(NamedTuple):
    fingerprint: int
    """Of the model."""
    tokens: int
    text_check: int
    code: bytes

    def to_bytes(self) -> bytes:
        body = _FIELDS.pack(self.fingerprint, self.tokens, self.text_check) + self.code
        return MAGIC + _CHECK.pack(zlib.crc32(body)) + body

    @classmethod
    def from_bytes(cls, data: bytes) -> "Archive":
        if not data.startswith(MAGIC):
            raise CodecError("the file was not written by this program, or its start is damaged")
        start = len(MAGIC) + _CHECK.size
        check, body = data[len(MAGIC) : start], data[start:]
        if len(body) < _FIELDS.size or check != _CHECK.pack(zlib.crc32(body)):
            raise CodecError("the file is damaged or cut short: its checksum is wrong")
        return cls(*_FIELDS.unpack_from(body), body[_FIELDS.size :])


def _odds(logits: Any) -> Any:
    """Whole numbers, whose sums are exact in whatever order the coder's library adds them up."""
    return (ox.nn.softmax(logits) * 2**31).astype(ox.uint32)


def _distribution(odds: NDArray[np.uint32]) -> Any:
    """The coder gives even a token with odds of zero a small share."""
    return stream.model.Categorical(odds.astype(np.float64), lazy=True)


def _windows(count: int, context: int) -> Iterator[tuple[int, int, int]]:
    """The model reads from `start`, to predict the tokens from `first` up to `stop`.

    A window begins with the last quarter of the one before it, so that no token lacks a context.
    """
    start = first = 0
    while first < count:
        stop = min(start + context, count)
        yield start, first, stop
        start, first = stop - context // 4, stop


class Codec:
    """`options` are those of `ox.compile`. They need not be the same for both directions."""

    def __init__(self, folder: Path, **options: Any) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self._model = GPT2(folder, _odds, **options)
        # What the model does says more than its files: it is the same however they were saved.
        self._fingerprint = int(ox.digest(self._model.read([self._model.first_token]))[:8], 16)

    def compress(self, text: str, progress: Progress = lambda *_: None) -> Archive:
        """One pass of the model for each window."""
        tokens = list(
            self._tokenizer.encode(text, add_special_tokens=False, truncation=None, padding=None).ids
        )
        if self._text(tokens) != text:
            raise CodecError("the model's tokenizer would not give this text back unchanged")
        known = [self._model.first_token, *tokens]
        encoder = stream.queue.RangeEncoder()
        for start, first, stop in _windows(len(tokens), self._model.context):
            progress(first, len(tokens))
            self._model.forget()
            for token, odds in zip(tokens[first:stop], self._model.read(known[start:stop])[first - start :]):
                encoder.encode(token, _distribution(odds))
        progress(len(tokens), len(tokens))
        code = encoder.get_compressed().astype(_WORD).tobytes()
        return Archive(self._fingerprint, len(tokens), zlib.crc32(text.encode()), code)

    def decompress(self, archive: Archive, progress: Progress = lambda *_: None) -> str:
        """One step of the model for each token, since it is the next step's input."""
        if archive.fingerprint != self._fingerprint:
            raise CodecError("the file was compressed with another model")
        progress(0, archive.tokens)
        known = [self._model.first_token]
        decoder = stream.queue.RangeDecoder(np.frombuffer(archive.code, _WORD).astype(np.uint32))
        for start, first, stop in _windows(archive.tokens, self._model.context):
            self._model.forget()
            unread = known[start:]
            for done in range(first, stop):
                unread = [int(decoder.decode(_distribution(self._model.read(unread)[-1])))]
                known += unread
                progress(done + 1, archive.tokens)
        text = self._text(known[1:])
        if zlib.crc32(text.encode()) != archive.text_check:
            raise CodecError("the text came out wrong: the model or its tokenizer is not the encoder's")
        return text

    def _text(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=False)
        return text
