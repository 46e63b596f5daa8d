"""Assertions that explain themselves without pytest, and that `python -O` does not remove."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from oxfuse.errors import OxfuseError
from oxfuse.evidence.comparison import differing
from oxfuse.graph import dims
from oxfuse.graph.dtypes import Data


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def expect_bits(found: Data, wanted: Data, what: str) -> None:
    """The same type, shape and bits, with all NaNs alike."""
    if (found.dtype, found.shape, found.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes()):
        return
    found_type, wanted_type = (f"{x.dtype}{dims.show(x.shape)}" for x in (found, wanted))
    expect(found_type == wanted_type, f"{what} is {found_type}, not {wanted_type}")
    differs = differing(found, wanted)
    if differs.any():
        first = tuple(np.argwhere(differs)[0])
        raise AssertionError(
            f"{what} differs in {differs.sum()} of {differs.size} elements: "
            f"{dims.show(first)} of {found_type} is {found[first]!s}, not {wanted[first]!s}"
        )


@contextmanager
def expect_error(kind: type[OxfuseError], **facts: object) -> Iterator[None]:
    """The block raises `kind`, with these attributes."""
    try:
        yield
    except kind as error:
        found = {name: getattr(error, name, None) for name in facts}
        expect(found == facts, f"{kind.__name__} has {found}, not {facts}")
    else:
        raise AssertionError(f"{kind.__name__} was not raised")
