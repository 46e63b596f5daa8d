"""Strings and tokens."""

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.errors import InvalidAttribute

TEXTS = np.array(["The cat,  the hat", "", "Straße 12", " a,b ", "THE"], object)


@pytest.mark.parametrize("pattern", [r"[[:alpha:]]+", r"\w+ \d+\z", r"(?i)the.*", ""])
def test_patterns_have_the_syntax_of_re2(like_onnxruntime, pattern):
    like_onnxruntime("RegexFullMatch", TEXTS, pattern=pattern)


def test_a_bad_pattern_is_refused(run):
    with pytest.raises(InvalidAttribute, match="pattern"):
        run("RegexFullMatch", TEXTS, pattern="(")


@pytest.mark.parametrize(
    "settings", [{}, {"delimiter": ","}, {"maxsplit": 1}, {"delimiter": " ", "maxsplit": 2}]
)
def test_strings_split(like_onnxruntime, settings):
    like_onnxruntime("StringSplit", TEXTS, outputs=2, **settings)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "settings",
    [
        {"tokenexp": "[a-zA-Z]+", "mincharnum": 2},
        {"separators": [" ", ","], "mincharnum": 1},
        {"separators": [""], "mincharnum": 1},
    ],
)
def test_the_tokenizer_pads_and_marks(like_onnxruntime, settings, mark):
    like_onnxruntime("com.microsoft.Tokenizer", TEXTS, mark=mark, pad_value="#", **settings)


def test_stop_words_go_and_letters_change_one_for_one(run):
    (found,) = run("StringNormalizer", TEXTS[None, 2:], stopwords=["the"], case_change_action="UPPER")
    assert found.tolist() == [["STRAßE 12", " A,B "]]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_are_counted_with_skips(like_onnxruntime, floats, mode):
    like_onnxruntime(
        "TfIdfVectorizer",
        np.int64(abs(floats(4, 60)) * 4),
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=[2, 0, 0, 1, 0, 2, 2, 2, 0, 1, 2, 0, 1, 0],
        ngram_counts=[0, 2, 8],
        ngram_indexes=[3, 1, 0, 2, 6, 5, 4],
        weights=floats(7).tolist(),
    )


@pytest.mark.parametrize(
    "pattern",
    [r"\p{L}+ \d+", r"\PL*", r"\Q a,b \E", r"(?i)STRA\x{df}E.*", r"[[:^digit:]]*", r"(?U)T.*", r"T\C+"],
)
def test_patterns_may_use_what_only_re2_has(like_onnxruntime, pattern):
    like_onnxruntime("RegexFullMatch", TEXTS, pattern=pattern)


@pytest.mark.parametrize("pattern", [r"(a)\1", "a(?=b)"])
def test_a_pattern_that_needs_backtracking_is_refused_quietly(run, capfd, pattern):
    with pytest.raises(InvalidAttribute, match="RE2 cannot use"):
        run("RegexFullMatch", TEXTS, pattern=pattern)
    assert not capfd.readouterr().err


def test_nested_repeats_finish(run):
    (found,) = run("RegexFullMatch", np.array(["a" * 5000 + "!", "a b"], object), pattern=r"(\w+\s?)+")
    assert found.tolist() == [False, True]


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenexp": "."},
        {"tokenexp": "a|ab|abc"},
        {"tokenexp": r"\pL*"},
        {"tokenexp": "é,|,,a", "mincharnum": 3},
        {"tokenexp": "z"},
        {"separators": ["b ", "ab"]},
        {"separators": [",|,,a"]},
        {"separators": [" ", "^c"]},
        {"separators": [r"\b"]},
        {"separators": ["(?i)B", ","], "mincharnum": 2},
    ],
    ids=str,
)
def test_the_tokenizer_takes_the_longest_match_of_each_pattern_in_turn(like_onnxruntime, settings):
    texts = np.array(["ab c\nd", "", "é,,abc,éé"], object)
    like_onnxruntime("com.microsoft.Tokenizer", texts, mark=1, pad_value="#", **{"mincharnum": 1} | settings)


def test_skips_beyond_the_text_cost_nothing(run):
    pairs = {"min_gram_length": 2, "max_gram_length": 2, "ngram_counts": [0, 0], "ngram_indexes": [0]}
    (found,) = run(
        "TfIdfVectorizer", [1, 1, 5, 2], mode="TF", max_skip_count=2**40, pool_int64s=[1, 2], **pairs
    )
    assert found.tolist() == [2]


def tf_idf_pipeline(tokenizer):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        pipeline (string[n, 1] x) => (float[n, 6] y) {{
            tokens = com.microsoft.Tokenizer <mincharnum = 1, pad_value = "#", {tokenizer}> (x)
            rows = Flatten (tokens)
            y = TfIdfVectorizer <
                mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
                pool_strings = ["a", "#", "\x03", "a", "b", "b", "#", "#", "#"],
                ngram_counts = [0, 3], ngram_indexes = [0, 1, 2, 3, 4, 5]
            > (rows)
        }}""")


@pytest.mark.parametrize("tokenizer", ['mark = 0, tokenexp = "[a-z]+"', 'mark = 1, separators = [" ", ","]'])
def test_a_pipeline_counts_the_padding_as_onnxruntime_does(tokenizer):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, feeds = tf_idf_pipeline(tokenizer), {"x": np.array([["a b,b é a"], [""], ["b"]], object)}
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for backend in ("cpu", "reference"):
        assert ox.compile(model, backend).run(feeds)[0].tolist() == wanted.tolist()


def test_one_long_text_does_not_pad_the_others():
    model = ox.compile(tf_idf_pipeline('mark = 0, tokenexp = "[a-z]+"'), limits=ox.Limits(max_elements=10**6))
    (found,) = model.run([np.array([["a " * 10**5]] + [["a"]] * 10**4, object)])
    assert found[:2, :2].tolist() == [[10**5, 0], [1, 10**5 - 1]]
