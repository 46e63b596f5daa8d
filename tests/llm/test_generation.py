import numpy as np
import pytest

from oxfuse import llm
from oxfuse.errors import InvalidAttribute, InvalidPrompt
from oxfuse.llm.sources import read_checkpoint
from oxfuse.llm.text_stream import TextStream

IM_START, IM_END = 257, 258


@pytest.fixture(scope="module")
def tokenizer(folder):
    return read_checkpoint(folder).tokenizer


def pieces(tokenizer, tokens, stop=()):
    stream, found = TextStream(tokenizer, [IM_START], stop), []
    for count, token in enumerate(tokens, 1):
        if not stream.stopped:
            found.append(stream.add(token, is_last=count == len(tokens)))
    return found


def test_part_of_a_character_waits_for_the_rest(tokenizer):
    assert pieces(tokenizer, [*"a€".encode(), IM_START, 0xE2]) == ["a", "", "", "€", "", "\ufffd"]


def test_part_of_a_stop_string_waits_and_none_is_shown(tokenizer):
    assert pieces(tokenizer, b"xaabyabcz", ["abc", "z"]) == ["x", "", "a", "", "aby", "", "", ""]
    assert pieces(tokenizer, b"xab", ["abc"]) == ["x", "", "ab"]
    assert pieces(tokenizer, tokenizer.encode("a the b"), ["he", "th"]) == ["a", " "]


def test_a_stream_yields_each_token_and_adds_up_to_the_decoded_text(lm, tokenizer):
    options = {"max_tokens": 40, "temperature": 2, "ignore_eos": True}
    tokens, out = list(lm.stream("Hi", **options)), lm.generate("Hi", **options)
    assert [token.id for token in tokens] == out.tokens
    assert [token.finish_reason for token in tokens] == [None] * 39 + ["length"]
    assert "".join(token.text for token in tokens) == out.text == tokenizer.decode(out.tokens)
    assert (out.logprobs.dtype, out.logprobs.shape) == (np.float32, (40,))


def test_the_text_ends_before_a_stop_string(lm):
    options = {"max_tokens": 40, "temperature": 2, "ignore_eos": True}
    whole = lm.generate("Hi", **options)
    stop = next(c for c in whole.text[5:] if c.isalnum())
    out = lm.generate("Hi", stop=stop, **options)
    assert (out.text, out.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert out.tokens == whole.tokens[: len(out.tokens)] != whole.tokens


def test_the_end_token_ends_the_tokens_and_has_no_text(lm, tiny):
    first = lm.generate([1], max_tokens=1).tokens
    folder = tiny().folder()
    (folder / "generation_config.json").write_text(f'{{"eos_token_id": {[287, *first]}}}')
    for ending in map(llm.load, [folder, tiny(eos_token_id=first[0]).gguf()]):
        out = ending.generate([1])
        assert (out.tokens, out.text, out.finish_reason) == (first, "", "eos")
        assert len(ending.generate([1], max_tokens=3, ignore_eos=True).tokens) == 3


def test_the_templates_end_of_turn_ends_a_text(tokenizer):
    assert tokenizer.eos == {IM_END}


def test_generation_ends_when_the_context_is_full(lm):
    out = lm.generate([1] * 598, max_tokens=10**9, ignore_eos=True)
    assert (len(out.tokens), out.finish_reason) == (2, "length")
    assert lm.logits([1] * 600).shape == (600, 288)
    with pytest.raises(InvalidPrompt, match="601 tokens, and the context is 600"):
        lm.logits([1] * 601)


def test_nothing_may_be_asked_for(lm):
    assert (lm.generate("Hi", max_tokens=0).tokens, lm.generate_many([]), lm.logits([]).shape) == (
        [],
        [],
        (0, 288),
    )


def test_a_model_without_a_tokenizer_takes_ids(lm, tiny):
    bare = llm.load(tiny().gguf({"tokenizer.ggml.model": None}))
    assert bare.generate(np.array([1, 2]), max_tokens=3).digest == lm.generate([1, 2], max_tokens=3).digest
    with pytest.raises(InvalidPrompt, match="needs a tokenizer"):
        bare.generate("Hi")


@pytest.mark.parametrize(
    "prompt, problem",
    [
        ("", "is empty"),
        ([1] * 600, "600 tokens, which leaves no room in the context of 600"),
        ([288], "288 is not a token id"),
        ([-1], "-1 is not a token id"),
        ([1.0], "1.0 is not a token id"),
        (["a", "b"], "'a' is not a token id"),
        (b"Hi", "not bytes"),
        ("a\ud800", "not valid Unicode at character 1"),
        ([{"content": "Hi"}], "a message is like"),
        ([{"role": "user", "content": [{"type": "image"}]}], "the `content` of a message"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_prompt_is_refused_at_once_with_its_place(lm, prompt, problem):
    with pytest.raises(InvalidPrompt, match=rf"{problem}.*\(at prompts\[1\]\)"):
        lm.stream_many(["Hi", prompt])


@pytest.mark.parametrize(
    "option",
    [
        {"max_tokens": -1},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": 1e300},
        {"top_k": 1.5},
        {"top_p": 1.1},
        {"seed": 2**64},
        {"seeds": [1, 2]},
        {"stop": [""]},
        {"batch_size": 0},
    ],
    ids=str,
)
def test_a_bad_option_is_named(lm, option):
    with pytest.raises(InvalidAttribute, match=next(iter(option))):
        lm.generate_many(["Hi"], **option)
