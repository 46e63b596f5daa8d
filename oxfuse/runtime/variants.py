"""The other plans of a model, for feeds that its first one cannot take."""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

from oxfuse.backends.executable import BINDING_CACHE_SIZE, Outputs
from oxfuse.errors import InputCount, InputShape, ShapeRule
from oxfuse.graph.dtypes import Data
from oxfuse.graph.feeds import Feeds, by_name
from oxfuse.graph.model import Variants
from oxfuse.runtime.driver import Compiler, Driver

VARIANT_CACHE_SIZE = 4


class Variant(NamedTuple):
    """How a model's file is read."""

    fed: frozenset[str] = frozenset()
    """The inputs that it takes, of those whose defaults the first plan holds as constants."""
    separate: bool = False
    generic: bool = False
    in_place: bool = False


_FIRST = Variant()
_Key: TypeAlias = tuple[Variant, tuple[tuple[int, ...], ...]]


class VariantChooser:
    """Runs each set of feeds on the variant that their names and shapes need. It learns each choice once."""

    def __init__(self, first: Driver, variants: Variants, compiler: Compiler) -> None:
        self._first, self._inputs, self._shares_symbols = first, variants.inputs, variants.shares_symbols
        self._caches = variants.caches
        taken = {spec.name: spec for spec in first.inputs}
        self._folded = frozenset(spec.name for spec in variants.inputs if spec.name not in taken)
        optional = frozenset(name for name, spec in taken.items() if not spec.required)
        self._compiled = lru_cache(VARIANT_CACHE_SIZE)(partial(_compile, variants, optional, compiler))
        self._choices: dict[_Key, Variant] = {}

    def run(self, feeds: Feeds, seed: int, donated: Collection[object] = ()) -> Outputs:
        base = Variant(self._fed(feeds)) if self._folded else _FIRST
        if donated and self._caches and self._gives_up_caches(feeds, donated):
            base = base._replace(in_place=True)
        driver = self._first if base == _FIRST else self._compiled(base)
        try:
            arrays = driver.signature.collect(feeds)
        except InputCount:
            by_name(self._inputs, feeds)  # Its message names all of the model's inputs.
            raise
        key = base, tuple([array.shape for array in arrays])
        if (variant := self._choices.get(key)) is not None:
            driver = self._compiled(variant)
        try:
            return driver.run_checked(arrays, key[1], seed, donated)
        except (InputShape, ShapeRule) as misfit:
            return self._run_another(variant or base, misfit, key, arrays, seed, donated)

    def _gives_up_caches(self, feeds: Feeds, donated: Collection[object]) -> bool:
        named = feeds if type(feeds) is dict else by_name(self._inputs, feeds)
        return {id(named.get(name)) for name in self._caches} <= set(map(id, donated))

    def _fed(self, feeds: Feeds) -> frozenset[str]:
        if type(feeds) is dict:
            return self._folded.intersection(feeds)
        if type(feeds) is list and len(feeds) == len(self._first.inputs):
            return _FIRST.fed
        return self._folded.intersection(by_name(self._inputs, feeds))

    def _run_another(
        self,
        tried: Variant,
        misfit: InputShape | ShapeRule,
        key: _Key,
        arrays: Sequence[Data],
        seed: int,
        donated: Collection[object],
    ) -> Outputs:
        if isinstance(misfit, ShapeRule) and misfit._specialized and not tried.generic:
            variant = tried._replace(generic=True)
        elif self._shares_symbols and not tried.separate and _only_symbols_disagree(misfit):
            variant = tried._replace(separate=True)
        else:
            raise misfit
        try:
            try:
                outputs = self._compiled(variant).run_checked(arrays, key[1], seed, donated)
            except (InputShape, ShapeRule) as error:
                return self._run_another(variant, error, key, arrays, seed, donated)
        except ShapeRule as error:
            if isinstance(misfit, InputShape):
                raise misfit from error  # The names were right, and they explain it best.
            raise
        if len(self._choices) >= BINDING_CACHE_SIZE:
            self._choices.clear()
        self._choices[key] = variant
        return outputs


def _compile(variants: Variants, optional: frozenset[str], compiler: Compiler, variant: Variant) -> Driver:
    return compiler.compile(
        variants(variant.fed | optional, variant.separate, variant.generic, variant.in_place)
    )


def _only_symbols_disagree(error: InputShape | ShapeRule) -> bool:
    if not isinstance(error, InputShape):
        return False
    fixed_sizes_fit = all(a == b or not isinstance(a, int) for a, b in zip(error.expected, error.found))
    return len(error.expected) == len(error.found) and fixed_sizes_fit
