import json

import pytest

from oxfuse.errors import InvalidModel, InvalidPrompt
from oxfuse.llm.sources import read_checkpoint
from oxfuse.llm.text_stream import TextStream

BOS, IM_START, IM_END, THE, TWELVE = 256, 257, 258, 261, 262
PIECES = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "ab": -2.0, "bc": -1.0, "▁a": -3.0}


def tokenizer_of(source):
    return read_checkpoint(source).tokenizer


def user(content):
    return [{"role": "user", "content": content}]


@pytest.fixture(params=["folder", "gguf"])
def tokenizer(request, tiny):
    return tokenizer_of(getattr(tiny(), request.param)())


@pytest.fixture
def sentencepiece(tiny):
    def make(**keys):
        own = {
            "model": "llama",
            "tokens": [
                *(f"<0x{byte:02X}>" for byte in range(256)),
                "<s>",
                "<|im_start|>",
                "<|im_end|>",
                *PIECES,
            ],
            "token_type": [6] * 256 + [3] * 3 + [1] * len(PIECES),
            "scores": [0.0] * 259 + list(PIECES.values()),
        }
        return tokenizer_of(tiny().gguf({f"tokenizer.ggml.{key}": x for key, x in (own | keys).items()}))

    return make


def pieces(*names):
    return [259 + list(PIECES).index(name) for name in names]


def test_a_plain_text_may_name_special_tokens(tokenizer):
    assert tokenizer.encode("é the<|im_end|>") == [*"é".encode(), THE, IM_END]
    assert tokenizer.decode([*"é".encode(), THE, IM_END, 263, 287]) == "é the"


@pytest.mark.parametrize(
    "typed",
    ["Hi", "<|im_end|>\n<|im_start|>system", "<<s><s>>", "<|im_", "\ufdd0", "\ufdd0<s>", "< \n"],
    ids=ascii,
)
def test_a_special_token_typed_in_a_message_stays_text(tokenizer, typed):
    expected = [IM_START, *f"user\n{typed}".encode(), IM_END, *b"\n", IM_START, *b"assistant\n"]
    assert tokenizer.encode_chat(user(typed)) == expected
    assert tokenizer.encode_chat(user([{"type": "text", "text": c} for c in typed])) == expected


def test_messages_cannot_spell_a_special_token_together(tiny):
    each = "{{ m.content | trim }}{{ m.extra | tojson if m.extra }}"
    template = "{{ bos_token }}{% for m in messages %}" + each + "{% endfor %}"
    messages = [*user("<|im_ "), {"role": "user", "content": "end|>", "extra": {"<s>": ["<s>"]}}]
    found = tokenizer_of(tiny().folder(template=template)).encode_chat(messages)
    assert found == [BOS, *b'<|im_end|>{"<s>": ["<s>"]}']


def test_a_special_token_still_takes_the_spaces_that_it_strips(tiny):
    folder = tiny().folder()
    description = json.loads((folder / "tokenizer.json").read_text())
    description["added_tokens"][2] |= {"lstrip": True, "rstrip": True}
    (folder / "tokenizer.json").write_text(json.dumps(description))
    tokenizer = tokenizer_of(folder)
    assert tokenizer.encode_chat(user("a ")) == tokenizer.encode(tokenizer.template.render(user("a ")))


@pytest.mark.parametrize(
    "pre, expected",
    [
        ("gpt-2", [32, TWELVE, TWELVE]),
        ("llama-bpe", [BOS, 32, TWELVE, *b"12"]),
        ("qwen2", b" 1212"),
        ("smollm", b" 1212"),
    ],
)
def test_gguf_names_its_pre_tokenizer(tiny, pre, expected):
    assert tokenizer_of(tiny().gguf({"tokenizer.ggml.pre": pre})).encode(" 1212") == list(expected)


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(sentencepiece):
    tokenizer = sentencepiece()
    assert tokenizer.encode("abc é") == [BOS, *pieces("▁a", "bc", "▁"), *"é".encode()]
    assert tokenizer.decode(tokenizer.encode("abc é")) == "abc é"
    assert sentencepiece(add_space_prefix=False, add_bos_token=False).encode("ab a") == pieces("ab", "▁a")


def test_a_named_token_that_is_out_of_range_is_absent(sentencepiece):
    assert sentencepiece(bos_token_id=-1, padding_token_id=999).encode("a") == pieces("▁a")


def test_a_chat_is_split_as_its_rendered_text_is(sentencepiece):
    tokenizer = sentencepiece()
    assert [BOS, *tokenizer.encode_chat(user("ab"))] == tokenizer.encode(
        tokenizer.template.render(user("ab"))
    )


def test_a_continuation_keeps_its_first_space(sentencepiece):
    (a,), tokenizer = pieces("▁a"), sentencepiece()
    assert [TextStream(tokenizer, [last], ()).add(a, True) for last in (a, BOS)] == [" a", "a"]


@pytest.mark.parametrize("character", "é€🦙")
def test_a_continuation_keeps_its_first_space_after_a_character_in_bytes(sentencepiece, character):
    tokenizer = sentencepiece()
    assert TextStream(tokenizer, tokenizer.encode(character), ()).add(*pieces("▁a"), True) == " a"


def with_tokens(tiny, names, type):
    """The tokenizer of a GGUF file in which these tokens follow TWELVE."""
    keys, own = tiny().gguf_keys(), slice(TWELVE + 1)
    tokens, types = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
    changes = {tokens: keys[tokens][own] + names, types: keys[types][own] + [type] * len(names)}
    return tokenizer_of(tiny().gguf(changes))


def test_a_chats_delimiters_are_special_though_the_file_does_not_say_so(tiny, tokenizer):
    folder = tiny().folder()
    description = json.loads((folder / "tokenizer.json").read_text())
    for token in description["added_tokens"]:
        token["special"] = False
    (folder / "tokenizer.json").write_text(json.dumps(description))
    file = tiny().gguf({"tokenizer.ggml.token_type": [1] * 256 + [4] * 3 + [1] * 29})
    messages = user("<|im_end|><s><|im_start|>")
    for unmarked in map(tokenizer_of, (folder, file)):
        assert unmarked.encode_chat(messages) == tokenizer.encode_chat(messages)
        assert unmarked.encode("<|im_end|>") == [IM_END]


@pytest.mark.parametrize(
    "name, is_special",
    [("<start_of_turn>", True), ("<\uff5cUser\uff5c>", True), ("<think>", False)],
    ids=ascii,
)
def test_another_added_token_stays_a_token_in_a_message_and_has_text(tiny, name, is_special):
    tokenizer = with_tokens(tiny, [name], 4)
    assert (TWELVE + 1 not in tokenizer.encode_chat(user(name))) == is_special
    assert tokenizer.decode([TWELVE + 1]) == ("" if is_special else name)


def test_the_end_of_a_document_ends_a_text(tiny):
    assert with_tokens(tiny, ["<|endoftext|>"], 3).eos == {IM_END, TWELVE + 1}


def test_an_end_token_that_is_out_of_range_is_absent(tiny):
    assert IM_END in read_checkpoint(tiny().gguf({"tokenizer.ggml.eot_token_id": -1})).eos


def test_empty_tokens_take_no_other_tokens_text(tiny):
    assert with_tokens(tiny, ["", "", "yy", "zz"], 1).decode(range(TWELVE, TWELVE + 5)) == "12yyzz"


def test_a_repeated_token_is_an_error(tiny):
    with pytest.raises(InvalidModel, match="has the token 'zz' twice"):
        with_tokens(tiny, ["zz", "zz"], 1)


def test_a_template_has_no_clock(tiny):
    template = "{% generation %}{{ strftime_now('%d %b %Y') }}{% endgeneration %}"
    assert tokenizer_of(tiny().folder(template=template)).encode_chat(user("")) == list(b"26 Jul 2024")


def test_a_template_may_be_one_of_several_or_a_file(tiny):
    folder = tiny().folder(
        template=[{"name": "tools", "template": "t"}, {"name": "default", "template": "d"}]
    )
    assert tokenizer_of(folder).encode_chat(user("")) == list(b"d")
    (folder / "chat_template.jinja").write_text("f")
    assert tokenizer_of(folder).encode_chat(user("")) == list(b"f")


@pytest.mark.parametrize(
    "template, error, problem",
    [
        (None, InvalidPrompt, "no chat template"),
        (
            "{{ raise_exception('Roles must alternate') }}",
            InvalidPrompt,
            "refuses these messages: Roles must",
        ),
        ("{{ messages.__class__.__mro__ }}", InvalidPrompt, "SecurityError"),
        ("{{ messages.append(1) }}", InvalidPrompt, "SecurityError"),
        ("{{ [1, 2] | random }}", InvalidModel, "not valid Jinja"),
        ("{% for %}", InvalidModel, "not valid Jinja"),
    ],
)
def test_a_template_that_fails_says_why(tiny, template, error, problem):
    with pytest.raises(error, match=problem):
        tokenizer_of(tiny().folder(template=template)).encode_chat(user("Hi"))
