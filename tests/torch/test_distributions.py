import numpy as np
import pytest
import torch
from torch import distributions

from oxfuse.torch import exact

COUNT = 5000


def full(value):
    return torch.full((COUNT,), value, dtype=torch.float64)


WEIGHTS = torch.tensor([0.5, 0, 3, 1, 2])
DRAWS = {
    "exponential": lambda: full(0).exponential_(3),
    "geometric": lambda: full(0).geometric_(0.3),
    "cauchy": lambda: full(0).cauchy_(1, 2),
    "log-normal": lambda: full(0).log_normal_(1, 0.5),
    "complex normal": lambda: torch.randn(COUNT, dtype=torch.complex64).abs(),
    "truncated normal": lambda: torch.nn.init.trunc_normal_(full(0), 0, 1, -1, 2),
    "one category": lambda: torch.multinomial(WEIGHTS.expand(COUNT, 5), 1),
    "with replacement": lambda: torch.multinomial(WEIGHTS.expand(2, 5), COUNT // 2, True),
    "without replacement": lambda: torch.multinomial(WEIGHTS.expand(COUNT, 5), 3)[:, 1],
    "small gamma": lambda: torch._standard_gamma(full(0.2)),
    "large gamma": lambda: torch._standard_gamma(full(7)),
    "beta": lambda: distributions.Beta(full(0.5), full(3)).sample(),
    "small Poisson": lambda: torch.poisson(full(1.5)),
    "large Poisson": lambda: torch.poisson(full(900)),
    "small binomial": lambda: torch.binomial(full(4), full(0.8)),
    "large binomial": lambda: torch.binomial(full(1000), full(0.03)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_the_distribution_of_pytorchs(name):
    with exact():
        ours = np.sort(DRAWS[name]().numpy(), None)
    theirs = np.sort(DRAWS[name]().numpy(), None)
    both = np.concatenate([ours, theirs])
    # Kolmogorov and Smirnov's statistic. Equal distributions pass it 999 times in 1,000.
    gap = abs(np.searchsorted(ours, both, "right") - np.searchsorted(theirs, both, "right")).max() / COUNT
    assert gap < 1.95 * np.sqrt(2 / COUNT)


def test_samples_move_with_their_concentrations():
    a, x = torch.tensor([0.1, 0.7, 3, 3, 40, 900]), torch.tensor([0.01, 2, 0.5, 9, 44, 880])
    shares, totals = torch.tensor([0.01, 0.9, 0.2, 0.8, 0.5, 0.9]), a + torch.tensor([1, 0.5, 4, 2, 30, 90])

    def slopes():
        return torch._standard_gamma_grad(a, x), torch._dirichlet_grad(shares, a, totals)

    with exact():
        found = slopes()
    # PyTorch's are approximations.
    torch.testing.assert_close(found, slopes(), rtol=5e-3, atol=0)
