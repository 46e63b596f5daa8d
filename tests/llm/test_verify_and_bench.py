"""`verify` and `bench` take what `llm.load` takes, and `verify` finds each fault that it looks for."""

import json

import numpy as np
import pytest

from oxfuse import errors
from oxfuse.cli import main
from oxfuse.evidence import bench, verify
from oxfuse.evidence.prompts import is_language_model
from oxfuse.llm.cache import KVCache

CHECKS = "rows", "decoding", "cached"


@pytest.fixture
def printed(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert ended.value.code == 0, err
        return out.splitlines()

    return call


@pytest.mark.slow
def test_every_way_of_running_gives_the_same_generation_from_either_kind_of_file(tiny, folder):
    result = verify(folder, backends=["cpu", "reference"])
    assert result.passed and result.verdict.endswith(
        "alone as in a batch, decoded as prefilled, cached or not"
    )
    assert [entry["shape"] for entry in result.inputs] == [[19], [13], [7]]
    assert [(x["name"], x["shape"]) for x in result.outputs] == [("tokens", [3, 6]), ("logprobs", [3, 6])]
    assert verify(tiny().gguf(), backends=["reference"]).outputs == result.outputs


def spoil_logits(monkeypatch, method, when):
    right = getattr(KVCache, method)

    def wrong(cache, *arguments):
        scale = np.float32(1.0001 if when(cache, *arguments) else 1)
        return right(cache, *arguments) * scale

    monkeypatch.setattr(KVCache, method, wrong)


@pytest.mark.parametrize(
    ("kind", "method", "when"),
    [
        ("rows", "decode", lambda cache, tokens: len(tokens) > 1),
        ("decoding", "decode", lambda cache, tokens: True),
        ("cached", "prefill", lambda cache, slot, prompt: cache.shared_prefix(slot, prompt)),
    ],
)
@pytest.mark.slow
def test_each_check_finds_its_own_fault_and_blames_oxfuse(folder, monkeypatch, kind, method, when):
    spoil_logits(monkeypatch, method, when)
    result = verify(folder, backends=["cpu"])
    assert {name for name in CHECKS if getattr(result.table[0], name) == "differs"} >= {kind}
    assert result.verdict.startswith("fail: cpu") and not result.passed
    if kind != "rows":
        assert verify(folder, backends=["cpu"], without=[kind]).passed


def test_lengths_shrink_to_a_short_context_unless_they_were_asked_for(tiny):
    short = tiny(max_position_embeddings=8).folder()
    assert verify(short, backends=["reference"]).passed
    assert bench(short, seconds=0).inputs[0]["shape"] == [1, 4]
    with pytest.raises(errors.InvalidAttribute, match="do not fit the context of 8"):
        bench(short, dims={"prompt": 7})


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"dims": {"length": 3}}, "no dimension `length`; it has batch, prompt, generated"),
        ({"dims": {"generated": 1}}, "from 2"),
        ({"dims": {"batch": 0}}, "from 1"),
        ({"inputs": {"x": [1]}}, "takes no `inputs`"),
        ({"against": "onnxruntime"}, "takes no `against`"),
    ],
)
def test_options_that_do_not_apply_are_refused(folder, options, problem):
    with pytest.raises(errors.InvalidAttribute, match=problem):
        verify(folder, **options)


def test_bench_prefills_every_prompt_whole_and_profiles_one_step(folder, monkeypatch):
    reused = []
    spoil_logits(monkeypatch, "prefill", lambda cache, *given: reused.append(cache.shared_prefix(*given)))
    timing = bench(folder, dims={"batch": 2, "prompt": 9, "generated": 5}, seconds=0)
    assert reused == [0] * 8
    assert (timing.runs, timing.tokens_per_second) == (3 * 4, 2 / timing.median)
    assert next(each.steps for each in timing.kinds if each.kind == "attention") == 2
    # Two operations for each weight outside attention, and for each row.
    weights = 2 * (2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 64) + 32 * 288
    assert next(each.flops for each in timing.kinds if each.kind == "matmul") == 2 * weights * 2


def test_the_commands_print_the_checks_and_the_rates_of_a_language_model(printed, folder):
    lines = printed("verify", folder, "--backend", "reference")
    assert next(line for line in lines if line.startswith("backend")).split()[-4:] == ["bits", *CHECKS]
    assert printed("bench", folder, "--seconds", 0)[-1].startswith("tokens a second: prefill ")
    assert json.loads(printed("bench", folder, "--seconds", 0, "--json")[0])["prefill_tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("hf://owner/model-1.5", True),
        ("hf://owner/model@refs/pr/1", True),
        ("hf://owner/model/folder", True),
        ("hf://owner/model/v1.5/", True),
        ("hf://owner/model/Q4_0.GGUF", True),
        ("hf://owner/model/onnx/model.onnx", False),
    ],
)
def test_an_address_on_the_hub_says_which_kind_of_model_it_is(address, expected):
    assert is_language_model(address) == expected


def test_a_gguf_file_is_known_by_its_first_bytes(tiny, tmp_path):
    assert is_language_model(tiny().gguf().rename(tmp_path / "blob"))
    assert not is_language_model(tmp_path / "missing.onnx")
