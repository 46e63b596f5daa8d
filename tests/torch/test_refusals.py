"""What PyTorch refuses because of a tensor's elements gives no result here either."""

import pytest
import torch
from torch import tensor

from oxfuse.torch import exact

X = torch.ones(2, 3)
CALLS = {
    "a negative probability": (lambda: torch.multinomial(tensor([1.0, -0.5]), 1), "probabilities"),
    "a probability of NaN": (lambda: torch.multinomial(tensor([1, torch.nan, 1]), 2), "probabilities"),
    "no probability": (lambda: torch.multinomial(tensor([[1.0, 1], [0, 0]]), 3, True), "probabilities"),
    "a probability above 1": (lambda: torch.bernoulli(tensor([0.5, 1.5])), "probability"),
    "no integers": (lambda: torch.randint(3, 3, (2,)), "from < to"),
    "too many integers": (lambda: torch.randint(300, (2,), dtype=torch.uint8), "out of bounds"),
    "a negative spread": (lambda: torch.normal(X, -X), "std"),
    "a negative rate": (lambda: torch.poisson(-X), "rate"),
    "a negative count": (lambda: torch.bincount(tensor([1, -1])), "negative"),
    "an infinite range": (lambda: torch.histc(tensor([1, torch.inf])), "finite"),
    "a negative place": (lambda: X.scatter(1, tensor([[-1]]), 2.0), "out of range"),
    "a place in the next row": (lambda: X.scatter_add(1, tensor([[3]]), X), "out of range"),
    "a negative slice": (lambda: X.index_add(0, tensor([-1]), X[:1]), "out of range"),
    "a column too far": (lambda: X.index_put((tensor([0]), tensor([3])), tensor(1.0)), "out of range"),
    "too few updates": (lambda: X.index_put((X > 0,), tensor([1.0, 2])), "."),
    "the largest of nothing": (lambda: X[:0].max(), "."),
}


@pytest.mark.parametrize("name", CALLS)
def test_bad_elements_are_refused(name):
    call, message = CALLS[name]
    errors = RuntimeError, IndexError, ValueError
    with pytest.raises(errors):
        call()
    with exact(), pytest.raises(errors, match=message):
        call()
