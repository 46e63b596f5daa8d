"""Distributions that take a varying number of draws, in float64. Round `i` draws with `fold_in(key, i)`."""

from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, FLOAT64, INT64
from oxfuse.ops import control, distributions, nn
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked
from oxfuse.torch.aten.table import converted, rule

Round = Callable[..., tuple[Array, Sequence[Array]]]
"""From a key and the state, to the elements that go on and the next state."""

_ENDLESS = 2**62


def _in_rounds(one_round: Round, key: Array, *state: Array) -> list[Array]:
    """An element that has finished keeps its state, so it does not depend on the others."""

    def step(number: Array, carries: control.Arrays) -> tuple[Array, control.Arrays, control.Arrays]:
        going, *before = carries
        again, after = one_round(distributions.fold_in(key, number), *before)
        kept = [ops.where(going, new, old) for new, old in zip(after, before)]
        return ops.any(going & again), [going & again, *kept], []

    start = [ops.ones(state[0].shape, BOOL), *state]
    return control.loop(step, ops.asarray(_ENDLESS, INT64), ops.asarray(True), start)[0][1:]


def _gammas(key: Array, concentration: Array) -> Array:
    """Marsaglia and Tsang's method, for concentrations from 1 up."""
    d = concentration - 1 / 3

    def trial(key: Array, _: Array) -> tuple[Array, list[Array]]:
        first, second = distributions.split(key, (2,))
        x = distributions.normal(first, d.shape, FLOAT64)
        root = 1 + x / ops.sqrt(9 * d)
        cube = root * root * root
        bound = x * x / 2 + d * (1 - cube + ops.log(cube))
        return (root <= 0) | (ops.log(1 - distributions.uniform(second, d.shape, FLOAT64)) > bound), [
            d * cube
        ]

    return _in_rounds(trial, key, d)[0]


def _log_gammas(key: Array, concentration: Array) -> Array:
    """Below 1, a sample for the next concentration times a root of a uniform number."""
    a, (first, second) = converted(concentration, FLOAT64), distributions.split(key, (2,))
    root = ops.log(1 - distributions.uniform(second, a.shape, FLOAT64)) / ops.where(a < 0, float("nan"), a)
    return ops.log(_gammas(first, ops.where(a < 1, a + 1, a))) + ops.where(a < 1, root, 0)


@rule("_standard_gamma", widens=False)
def gamma(concentration: Array, generator: Any, key: Array) -> Array:
    y = ops.maximum(ops.exp(_log_gammas(key, concentration)), ops.finfo(concentration).smallest_normal)
    return converted(y, concentration.dtype)


@rule("_sample_dirichlet", widens=False)
def dirichlet(concentration: Array, generator: Any, key: Array) -> Array:
    """No share is 0 or 1."""
    shares, limits = nn.softmax(_log_gammas(key, concentration)), ops.finfo(concentration)
    return converted(ops.clip(shares, limits.smallest_normal, 1 - limits.eps / 2), concentration.dtype)


def _binomials(key: Array, count: Array, p: Array) -> Array:
    """The median of so many uniform numbers has a beta distribution, and settles half of them."""

    def halve(key: Array, below: Array, count: Array, p: Array) -> tuple[Array, list[Array]]:
        rank = ops.floor((count + 1) / 2)
        left, right = _gammas(key, ops.maximum(ops.stack([rank, count + 1 - rank]), 1))
        median = left / (left + right)
        hit = median < p
        count = ops.where(hit, count - rank, rank - 1)
        p = ops.where(hit, (p - median) / (1 - median), p / median)
        return count > 0, [below + ops.where(hit, rank, 0), count, p]

    return _in_rounds(halve, key, ops.zeros_like(count), count, p)[0]


@rule("binomial", widens=False)
def binomial(count: Array, p: Array, generator: Any, key: Array) -> Array:
    trials, chance = ops.broadcast_arrays(
        ops.floor(converted(ops.maximum(count, 0), FLOAT64)), converted(p, FLOAT64)
    )
    valid = ops.isfinite(trials) & ~ops.isnan(chance)
    drawn = _binomials(key, ops.where(valid, trials, 0), chance)
    return converted(ops.where(valid, drawn, float("nan")), count.dtype)


@rule("poisson", widens=False)
def poisson(rate: Array, generator: Any, key: Array) -> Array:
    """Events come in groups, each after a gamma time. Of the last group, a binomial share counts."""

    def wait(key: Array, events: Array, left: Array, *_: Array) -> tuple[Array, list[Array]]:
        group = ops.maximum(ops.floor(left * 0.875), 1)
        time = _gammas(key, group)
        return time < left, [events + ops.where(time < left, group, 0), left - time, group - 1, left / time]

    time = converted(
        checked(rate, (rate >= 0) & ops.isfinite(rate), "a rate must be finite and not negative"), FLOAT64
    )
    (first, second), zeros = distributions.split(key, (2,)), ops.zeros_like(time)
    events, _, count, p = _in_rounds(wait, first, zeros, time, zeros, zeros)
    return converted(events + _binomials(second, count, p), rate.dtype)
