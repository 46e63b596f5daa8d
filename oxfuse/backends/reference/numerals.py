"""Numbers as strings, and back. Python converts exactly, by its own code and in any locale."""

import math

import numpy as np

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import FLOAT64, OBJECT, UINT64, Data, DType

_WORDS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def format_numbers(x: Data) -> Data:
    texts = [format(number, ".8g" if x.dtype == FLOAT64 else "d") for number in x.ravel().tolist()]
    return np.array([_WORDS.get(text, text) for text in texts], OBJECT).reshape(x.shape)


def parse_numbers(x: Data, *, dtype: DType) -> Data:
    if dtype == FLOAT64:
        return np.array([_real(text) for text in x.flat], FLOAT64).reshape(x.shape)
    return np.array([_whole(text) % 2**64 for text in x.flat], UINT64).astype(dtype).reshape(x.shape)


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise TypeRule(f"the string {text!r} is not a number") from None


def _whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        if not math.isfinite(real := _real(text)):
            raise TypeRule(f"the string {text!r} cannot be an integer") from None
        return int(real)
