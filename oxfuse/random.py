"""Random numbers from keys. An element depends only on the key and on its flat index."""

import functools as _functools
import typing as _typing

from oxfuse.frontend import calls as _calls
from oxfuse.frontend.lazy.recipes import record as _record
from oxfuse.frontend.vocabulary import public as _public
from oxfuse.ops import distributions as _distributions
from oxfuse.ops import to_shape as _to_shape

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]


def _sampler(function: _calls.Function) -> _calls.Function:
    @_functools.wraps(public := _public(function, __name__))
    def sample(key: _typing.Any, *args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        return public(_calls.with_our_arrays(key), *args, **kwargs)  # A new key then needs no new recording.

    return sample


bernoulli = _sampler(_distributions.bernoulli)
categorical = _sampler(_distributions.categorical)
normal = _sampler(_distributions.normal)
permutation = _sampler(_distributions.permutation)
randint = _sampler(_distributions.randint)
uniform = _sampler(_distributions.uniform)


def key(seed: _typing.Any) -> _typing.Any:
    """The key for an integer: one uint64, with the seed's low 64 bits."""
    return _keys(_distributions.key, seed)


def split(key: _typing.Any, num: _typing.Any = 2) -> _typing.Any:
    """New keys: `num` of them, or an array of that shape."""
    return _keys(_distributions.split, key, _to_shape(num))


def fold_in(key: _typing.Any, data: _typing.Any) -> _typing.Any:
    """A new key for an integer, such as a step's number."""
    return _keys(_distributions.fold_in, key, data)


def _keys(function: _calls.Function, *args: _typing.Any) -> _typing.Any:
    # NumPy's outside a trace, since a lazy key would make every jitted function that takes it lazy.
    return _calls.run(function, args, {}, _calls.has_tensors(args), _record)
