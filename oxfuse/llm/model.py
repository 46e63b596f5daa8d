"""`load`, and the language model that it returns."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oxfuse.backends.protocol import Backend
from oxfuse.errors import InvalidAttribute, InvalidPrompt, allocating
from oxfuse.formats.files import AnyPath
from oxfuse.graph.limits import Limits, or_default
from oxfuse.llm.batching import Request, generate_tokens
from oxfuse.llm.cache import KVCache
from oxfuse.llm.chat import Message
from oxfuse.llm.checkpoint import Checkpoint
from oxfuse.llm.decoder import decoder_graph
from oxfuse.llm.generation import Generation, Token
from oxfuse.llm.sampling import Sampler, Sampling
from oxfuse.llm.sources import read_checkpoint
from oxfuse.llm.text_stream import TextStream
from oxfuse.llm.tokenizer import Tokenizer
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import make_compiler
from oxfuse.runtime.collector import collector_paused
from oxfuse.runtime.driver import Compiler
from oxfuse.runtime.model import Model

Prompt: TypeAlias = str | Sequence[Message] | Sequence[int] | NDArray[np.integer[Any]]

# It must fit in float32.
_MAX_TEMPERATURE = 1e38


def load(
    source: AnyPath, backend: str | Backend = "cpu", *, limits: Limits | None = None, **options: Any
) -> "LanguageModel":
    """Load a GGUF file, a Hugging Face folder, `hf://OWNER/REPO` or `hf://OWNER/REPO/FILE.gguf`.

    The options, such as `threads`, are those of `oxfuse.compile`. None of them changes a bit.
    """
    options.pop("picklable", None)
    return load_with(source, make_compiler(backend, **options), limits)


@ieee_mode()
@allocating()
@collector_paused()
def load_with(source: AnyPath, compiler: Compiler, limits: Limits | None) -> "LanguageModel":
    checkpoint = read_checkpoint(source)
    decoder = Model(decoder_graph(checkpoint, or_default(limits)), compiler, None)
    return LanguageModel(checkpoint, decoder, compiler)


class LanguageModel:
    """What `load` returns. Threads may share it.

    `context` is the most tokens that a prompt and its answer have together, `vocabulary` the number of
    token ids, `files` those that it was read from, and `chat_template` the template's source or None.
    """

    def __init__(self, checkpoint: Checkpoint, decoder: Model, compiler: Compiler) -> None:
        config, tokenizer = checkpoint.config, checkpoint.tokenizer
        self.context, self.vocabulary, self.files = config.context, config.vocabulary, checkpoint.files
        self.chat_template = tokenizer.template.source if tokenizer and tokenizer.template else None
        self.backend = decoder.backend
        self._tokenizer = tokenizer
        self._eos = checkpoint.eos | tokenizer.eos if tokenizer else checkpoint.eos
        self._sampler = Sampler(config.vocabulary, partial(Model, compiler=compiler, recipe=None))
        self._new_cache = partial(KVCache, decoder, config, compiler.backend)
        self._last_cache: deque[KVCache] = deque(maxlen=1)

    def __repr__(self) -> str:
        return f"<LanguageModel on {self.backend}: vocabulary {self.vocabulary}, context {self.context}>"

    def tokenize(self, prompt: Prompt) -> list[int]:
        """The token ids that the model is given for a string, a list of chat messages or a list of ids."""
        items: Any = prompt.tolist() if isinstance(prompt, np.ndarray) else prompt
        if isinstance(items, str):
            tokens = self._required_tokenizer().encode(items)
        elif not isinstance(items, list | tuple | range):
            raise InvalidPrompt(
                f"a prompt is a string, a list of messages or a list of token ids, not {type(items).__name__}"
            )
        elif any(isinstance(item, Mapping) for item in items):
            tokens = self._required_tokenizer().encode_chat(items)
        else:
            tokens = list(items)
        for token in tokens:
            if not (_is_integer(token) and 0 <= token < self.vocabulary):
                raise InvalidPrompt(f"{token!r} is not a token id of this model: 0 to {self.vocabulary - 1}")
        return list(map(int, tokens))

    @allocating()
    def logits(self, tokens: Prompt) -> NDArray[np.float32]:
        """[len(tokens), vocabulary]. Row `i` scores the token that follows token `i`."""
        ids = self.tokenize(tokens)
        if len(ids) > self.context:
            raise InvalidPrompt(f"the prompt has {len(ids)} tokens, and the context is {self.context}")
        result, done = np.empty((len(ids), self.vocabulary), np.float32), 0
        with self._cache() as cache:
            cache.set_slots(1)
            for chunk in cache.all_logits(0, ids):
                result[done : done + chunk.shape[0]] = np.asarray(chunk)
                done += chunk.shape[0]
        return result

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        stop: str | Iterable[str] = (),
        ignore_eos: bool = False,
    ) -> Generation:
        """Continue a text or a list of token ids, or answer a list of chat messages.

        A temperature of 0 takes the likeliest token. The text ends before the first `stop` string, at the
        model's end token, after `max_tokens`, or when the context is full.
        """
        return Generation.of(
            self.stream(prompt, max_tokens, temperature, top_k, top_p, seed, stop, ignore_eos)
        )

    def stream(
        self,
        prompt: Prompt,
        max_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        stop: str | Iterable[str] = (),
        ignore_eos: bool = False,
    ) -> Iterator[Token]:
        """What `generate` returns, a token at a time."""
        tokens = self.stream_many(
            [prompt],
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop=stop,
            ignore_eos=ignore_eos,
        )
        return (token for _, token in tokens)

    def generate_many(
        self, prompts: Iterable[Prompt], seeds: Iterable[int] | None = None, **options: Any
    ) -> list[Generation]:
        """What `generate` returns for each prompt, computed in batches. Options are as for `stream_many`."""
        prompts = _listed(prompts, "prompts")
        streams: list[list[Token]] = [[] for _ in prompts]
        for index, token in self.stream_many(prompts, seeds, **options):
            streams[index].append(token)
        return list(map(Generation.of, streams))

    def stream_many(
        self,
        prompts: Iterable[Prompt],
        seeds: Iterable[int] | None = None,
        *,
        max_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        stop: str | Iterable[str] = (),
        ignore_eos: bool = False,
        batch_size: int = 8,
    ) -> Iterator[tuple[int, Token]]:
        """Each token as it comes, after the index of its prompt. Without `seeds`, every prompt has `seed`."""
        prompts = _listed(prompts, "prompts")
        seeds = [seed] * len(prompts) if seeds is None else _listed(seeds, "seeds")
        if len(seeds) != len(prompts):
            raise InvalidAttribute(f"there are {len(prompts)} prompts and {len(seeds)} seeds")
        stops = [stop] if isinstance(stop, str) else _listed(stop, "stop")
        if not all(isinstance(each, str) and each for each in stops):
            raise InvalidAttribute(f"stop is a list of strings that are not empty, not {stop!r}")
        sampling = Sampling(
            _number("temperature", temperature, _MAX_TEMPERATURE),
            _integer("top_k", top_k),
            _number("top_p", top_p, 1),
        )
        max_tokens, batch_size = _integer("max_tokens", max_tokens), _integer("batch_size", batch_size, 1)
        tokenizer = self._required_tokenizer() if stops else self._tokenizer
        requests = []
        for index, (prompt, own_seed) in enumerate(zip(prompts, seeds)):
            try:
                tokens = self._prompt_tokens(prompt)
            except InvalidPrompt as error:
                error.location = f"prompts[{index}]" if len(prompts) > 1 else None
                raise
            max_length = min(len(tokens) + max_tokens, self.context)
            eos = frozenset() if ignore_eos else self._eos
            text = TextStream(tokenizer, tokens, stops) if tokenizer else None
            requests.append(Request(index, tokens, max_length, _integer("seed", own_seed), eos, text))
        return self._tokens(sampling, requests, batch_size) if requests and max_tokens else iter(())

    def _prompt_tokens(self, prompt: Prompt) -> list[int]:
        if not (tokens := self.tokenize(prompt)):
            raise InvalidPrompt("the prompt is empty")
        if len(tokens) >= self.context:
            raise InvalidPrompt(
                f"the prompt has {len(tokens)} tokens, which leaves no room in the context of {self.context}"
            )
        return tokens

    def _tokens(
        self, sampling: Sampling, requests: list[Request], batch_size: int
    ) -> Iterator[tuple[int, Token]]:
        # A stream that is dropped stops between two runs, which leaves its cache sound.
        with self._cache() as cache, suppress(GeneratorExit):
            yield from generate_tokens(cache, self._sampler, sampling, requests, batch_size)

    @contextmanager
    def _cache(self) -> Iterator[KVCache]:
        """The last call's cache, unless another call has it. One that an error interrupts is not kept."""
        try:
            cache = self._last_cache.pop()
        except IndexError:
            cache = self._new_cache()
        yield cache
        self._last_cache.append(cache)

    def _required_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise InvalidPrompt(
                "text needs a tokenizer (tokenizer.json in a folder), and this model has none"
            )
        return self._tokenizer


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _integer(name: str, value: Any, minimum: int = 0) -> int:
    if not (_is_integer(value) and minimum <= value < 2**64):
        raise InvalidAttribute(f"{name} is a whole number from {minimum} and below 2**64, not {value!r}")
    return int(value)


def _number(name: str, value: Any, maximum: float) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= maximum):
        raise InvalidAttribute(f"{name} is a number from 0 to {maximum}, not {value!r}")
    return float(value)


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InvalidAttribute(f"{name} should be a list, not {type(values).__name__}")
    return list(values)
