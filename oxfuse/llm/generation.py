"""What is generated: tokens as they come, and their sum."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from oxfuse.numerics.digests import canonical_bits, digest

FinishReason = Literal["eos", "stop", "length"]


@dataclass(frozen=True)
class Token:
    id: int
    text: str
    """What this token adds to the text. Part of a character or of a stop string waits for later tokens."""
    logprob: np.float32
    """The log-softmax of the raw logits, at this token."""
    finish_reason: FinishReason | None = None
    """On the last token, why it is the last."""


@dataclass(frozen=True, eq=False)
class Generation:
    text: str
    tokens: list[int]
    """The new tokens, with the one that ended the text."""
    logprobs: NDArray[np.float32]
    finish_reason: FinishReason

    @classmethod
    def of(cls, stream: Iterable[Token]) -> Self:
        """All that a stream yields."""
        tokens = list(stream)
        return cls(
            "".join(token.text for token in tokens),
            [token.id for token in tokens],
            np.array([token.logprob for token in tokens], np.float32),
            (tokens[-1].finish_reason if tokens else None) or "length",
        )

    @property
    def digest(self) -> str:
        """The SHA-256 of the tokens as uint32, then of the log-probabilities as float32."""
        return digest(np.concatenate([np.array(self.tokens, np.uint32), canonical_bits(self.logprobs)]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Generation):
            return NotImplemented
        return (self.text, self.digest, self.finish_reason) == (other.text, other.digest, other.finish_reason)


def batch_digest(generations: Sequence[Generation]) -> str:
    """That of the only generation, or else the SHA-256 of all their digests as lines of text."""
    if len(generations) == 1:
        return generations[0].digest
    return hashlib.sha256("".join(f"{each.digest}\n" for each in generations).encode()).hexdigest()
