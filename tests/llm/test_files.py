"""Where models come from, and what is said of those that cannot be run."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import gguf
import huggingface_hub
import numpy as np
import pytest

from oxfuse import llm
from oxfuse.errors import FileError, InvalidModel, UnsupportedModel
from oxfuse.llm.sources import read_checkpoint

FUZZING = runpy.run_path(Path(__file__).parent.parent / "fuzzing/conftest.py")
fuzz, damaged = FUZZING["fuzz"], FUZZING["damaged"]


def refused(source):
    with pytest.raises(UnsupportedModel) as caught:
        llm.load(source)
    assert caught.value.name in str(caught.value)
    return caught.value.name


@pytest.mark.parametrize(
    "changes, name",
    [
        ({"model_type": "mixtral"}, "mixtral"),
        ({"hidden_act": "relu"}, "relu"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "yarn"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"layer_types": ["linear_attention"] * 2}, "linear_attention"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config.quant_method"),
    ],
)
def test_a_folders_unsupported_option_is_named(tiny, changes, name):
    assert refused(tiny("qwen3", **changes).folder()) == name


@pytest.mark.parametrize(
    "keys, name",
    [
        ({"general.architecture": "phi3"}, "phi3"),
        ({"llama.expert_count": 8}, "llama.expert_count"),
        ({"llama.rope.scaling.type": "yarn"}, "yarn"),
        ({"llama.rope.dimension_count": 4}, "llama.rope.dimension_count"),
        ({"llama.attention.causal": False}, "llama.attention.causal"),
        ({"tokenizer.ggml.model": "bert"}, "bert"),
        ({"tokenizer.ggml.pre": "viking"}, "viking"),
    ],
)
def test_a_gguf_files_unsupported_option_is_named(tiny, keys, name):
    assert refused(tiny().gguf(keys)) == name


def test_unsupported_tensors_are_named(tiny):
    model, kind = tiny(), gguf.GGMLQuantizationType.IQ4_NL
    assert (
        refused(model.gguf(encode=lambda _, x: (np.zeros((len(x), x.shape[1] // 32 * 18), np.uint8), kind)))
        == kind.name
    )
    assert refused(model.folder(np.int8)) == "I8"
    assert refused(model.gguf(endianess=gguf.GGUFEndian.BIG)) == "big-endian GGUF"
    model.weights["score.weight"] = np.zeros((2, 32))
    assert refused(model.folder()) == "score.weight"


@pytest.mark.parametrize(
    "changes, problem",
    [
        ({"num_hidden_layers": 3}, "is missing"),
        ({"intermediate_size": 96}, r"is \[64, 32\], and the model's sizes make it \[96, 32\]"),
        ({"num_key_value_heads": 3}, "4 query heads cannot share 3 key heads"),
        ({"intermediate_size": "64"}, "should be a whole number from 1, not '64'"),
        ({"intermediate_size": None}, "lacks"),
        ({"rms_norm_eps": -1.0}, "should be a positive number"),
    ],
)
def test_settings_that_do_not_fit_the_weights_are_an_error(tiny, changes, problem):
    model = tiny()
    model.config |= changes
    for source in model.folder(), model.gguf():
        with pytest.raises(InvalidModel, match=problem):
            llm.load(source)


def test_a_truncated_file_says_so(tiny):
    path, folder = tiny().gguf(), tiny().folder()
    for source, file in (path, path), (folder, folder / "model.safetensors"):
        whole = file.read_bytes()
        for size in 6, 100, 3000, len(whole) // 2, len(whole) - 1:
            file.write_bytes(whole[:size])
            with pytest.raises(InvalidModel, match="truncated"):
                llm.load(source)


def test_a_missing_part_is_named(tiny):
    first, folder = tiny().gguf(split_max_tensors=20), tiny().folder(shards=2)
    for source, part in (
        (first, first.with_name("tiny-00002-of-00002.gguf")),
        (folder, folder / "model-1.safetensors"),
    ):
        part.unlink()
        with pytest.raises(FileError, match=part.name):
            llm.load(source)
    with pytest.raises(InvalidModel, match="is part 1 of 2"):
        llm.load(first.rename(first.with_name("whole.gguf")))


def test_a_shard_lies_in_the_models_folder(tiny):
    folder = tiny().folder(shards=2)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../other.safetensors"}}')
    with pytest.raises(InvalidModel, match="not a file of its folder"):
        llm.load(folder)


def test_what_is_no_model_gets_a_hint(tmp_path):
    (tmp_path / "model.gguf").write_text("version https://git-lfs.github.com/spec/v1")
    for source, hint in [("owner/repo", "hf://owner/repo"), (tmp_path, "model, name the file")]:
        with pytest.raises(FileError, match=hint):
            llm.load(source)
    with pytest.raises(InvalidModel, match="git lfs pull"):
        llm.load(tmp_path / "model.gguf")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Downloads come from `tmp_path/remote/REVISION`, and land in `tmp_path/cache/REVISION`.

    A folder in the place of a file stands for a server's error.
    """

    def hf_hub_download(repository, repo_type, revision, filename):
        assert (repository, repo_type) == ("owner/repo", None)
        remote, cached = (tmp_path / side / (revision or "main") / filename for side in ("remote", "cache"))
        if not remote.is_file():
            error = OSError("it failed")
            error.response = SimpleNamespace(status_code=503 if remote.exists() else 404)
            raise error
        cached.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(remote, cached)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", hf_hub_download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return tmp_path


def test_only_the_files_that_are_read_are_downloaded(tiny, hub, lm):
    shutil.copytree(tiny().folder(shards=2), hub / "remote/main")
    shutil.copytree(tiny().gguf(split_max_tensors=20).parent, hub / "remote/v2/q4")
    (hub / "remote/main/consolidated.safetensors").touch()
    models = [llm.load("hf://owner/repo"), llm.load("hf://owner/repo@v2/q4/tiny-00001-of-00002.gguf")]
    assert [each.generate("Hi", 3) for each in models] == [lm.generate("Hi", 3)] * 2
    assert {file for each in models for file in each.files} == set((hub / "cache").rglob("*.*"))


def test_a_setting_that_fails_to_download_is_not_taken_for_absent(tiny, hub):
    shutil.copytree(tiny().folder(), hub / "remote/main")
    (hub / "remote/main/chat_template.json").mkdir()
    with pytest.raises(FileError, match=r"cannot download.*it failed"):
        llm.load("hf://owner/repo")


def test_a_setting_that_the_cache_knows_to_be_absent_is_not_asked_for(tiny, hub, lm, monkeypatch):
    shutil.copytree(tiny().folder(), hub / "remote/main")
    (hub / "remote/main/chat_template.json").mkdir()
    absent = hub / "known/models--owner--repo/.no_exist/main/chat_template.json"
    absent.parent.mkdir(parents=True)
    absent.touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub / "known"))
    download = Mock(wraps=huggingface_hub.hf_hub_download)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert llm.load("hf://owner/repo").generate("Hi", 3) == lm.generate("Hi", 3)
    assert absent.name not in {call.kwargs["filename"] for call in download.call_args_list}


def test_no_weights_are_downloaded_for_an_unsupported_model(tiny, hub):
    shutil.copytree(tiny(model_type="olmo").folder(), hub / "remote/main")
    assert refused("hf://owner/repo") == "olmo"
    assert not list(hub.glob("cache/main/*.safetensors"))
    for address in "hf://owner/repo/absent.gguf", "hf://owner/repo/../x.gguf", "hf://owner":
        with pytest.raises(FileError, match="cannot download"):
            llm.load(address)


def exercise(source, draw):
    """Compiling takes much longer than reading, so only some mutants get that far."""
    checkpoint = read_checkpoint(source)
    for tensor in checkpoint.tensors.values():
        assert len(tensor.read()) == tensor.shape[0]
    if checkpoint.tokenizer:
        checkpoint.tokenizer.decode(checkpoint.tokenizer.encode_chat([{"role": "user", "content": "the é"}]))
    if draw.random() < 0.1:
        assert llm.load(source, threads=1).generate([1, 2], max_tokens=2).tokens
    return True


def test_a_damaged_gguf_header(tiny, fuzz, damaged):
    path = tiny("gemma3", num_hidden_layers=1).gguf()
    whole, start = path.read_bytes(), gguf.GGUFReader(path).data_offset

    def attempt(draw):
        path.write_bytes(damaged(draw, whole[:start]) + whole[start:])
        return exercise(path, draw)

    fuzz(attempt, 0.02)


ODD_VALUES = [
    None,
    0,
    1,
    -1,
    3,
    2**31 - 1,
    0.5,
    1e37,
    float("nan"),
    True,
    "",
    "linear",
    [1],
    [True],
    ["a"],
    [[1]],
]


def test_odd_values_in_a_gguf_header(tiny, fuzz):
    model = tiny("gemma3", num_hidden_layers=1)

    def attempt(draw):
        key = draw.choice([key for key in model.gguf_keys() if key != "general.architecture"])
        path = model.gguf({key: draw.choice(ODD_VALUES)})
        return exercise(path, draw)

    fuzz(attempt, 0.05)


def test_a_damaged_folder(tiny, fuzz, damaged):
    folder = tiny("gemma3", num_hidden_layers=1).folder(shards=2)
    files = {file: file.read_bytes() for file in sorted(folder.iterdir())}

    def with_odd_value(draw, value):
        if not (value and isinstance(value, dict | list)) or draw.random() < 0.1:
            return draw.choice([*ODD_VALUES, {}, {"type": 1}, 10**400])
        key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_odd_value(draw, value[key])
        return value

    def attempt(draw):
        file, data = draw.choice(list(files.items()))
        if file.suffix == ".json" and draw.random() < 0.8:
            file.write_text(json.dumps(with_odd_value(draw, json.loads(data))))
        else:
            file.write_bytes(damaged(draw, data[:1000]) + data[1000:])
        try:
            return exercise(folder, draw)
        finally:
            file.write_bytes(data)

    fuzz(attempt, 0.03)
