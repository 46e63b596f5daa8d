"""The compressor, with a tiny seeded GPT-2 whose tokens are bytes and a few pairs of them."""

import hashlib
import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models

import oxfuse as ox

WIDTH, HEADS, LAYERS, CONTEXT = 16, 2, 2, 24
END = "<|endoftext|>"
MERGES = [("t", "h"), ("th", "e"), ("Ġ", "the")]
# GPT-2 spells the 256 bytes with these printable characters.
BYTES = [chr(code) for code in range(0x144) if chr(code).isprintable() and code != ord(" ")]
VOCABULARY = [*BYTES, *map("".join, MERGES), END]
# Of three windows.
PROSE = "Then the same bits came out of the other machine, and the file decoded."


def seeded_weights():
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    layers = {"ln_1": (1,), "ln_2": (1,)} | sizes
    shapes = {"wte.weight": (len(VOCABULARY), WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    named = {f"h.{i}.{name}": widths for i in range(LAYERS) for name, widths in layers.items()}
    for name, widths in (named | {"ln_f": (1,)}).items():
        shapes[f"{name}.weight"] = [count * WIDTH for count in widths]
        shapes[f"{name}.bias"] = [widths[-1] * WIDTH]
    random = np.random.RandomState(0)
    return {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    config = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS, "n_positions": CONTEXT}
    config |= {"model_type": "gpt2", "vocab_size": len(VOCABULARY), "layer_norm_epsilon": 1e-5}
    (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": VOCABULARY.index(END)}))
    save_file(seeded_weights(), folder / "model.safetensors")
    numbers = {token: i for i, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.BPE(numbers, MERGES, byte_level=True))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    tokenizer.save(folder / "tokenizer.json")
    return folder


@pytest.fixture(scope="module")
def text_codec(example):
    return example("compression/text_codec")


@pytest.fixture(scope="module")
def codec(text_codec, folder):
    return text_codec.Codec(folder, threads=2)


@pytest.fixture
def oxz(example, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main = example("compression/oxz").main
    return lambda line, model=folder: CliRunner().invoke(main, [*line.split(), "--model", str(model)])


def test_the_logits_are_those_of_the_transformers_library(example, folder):
    """The numbers are from its GPT2LMHeadModel with these weights: the last token's first logits."""
    logits = example("compression/gpt2").GPT2(folder).read(range(3, 240, 10))
    expected = [-0.4576302, 1.8354978, 0.1004367, -0.005934, -0.0542676, 1.2564598]
    np.testing.assert_allclose(logits[-1, :6], expected, atol=1e-5)


def test_decoding_with_a_cache_has_the_bits_of_one_pass(example, folder):
    model, tokens = example("compression/gpt2").GPT2(folder), range(CONTEXT)
    whole = model.read(tokens)
    model.forget()
    assert ox.digest(np.concatenate([model.read([token]) for token in tokens])) == ox.digest(whole)


def test_every_target_writes_the_same_file_and_reads_it(text_codec, codec, folder, target):
    other = text_codec.Codec(folder, backend=target.backend, threads=1, **target.options)
    archive = codec.compress(PROSE)
    assert archive.tokens > 2 * CONTEXT
    assert hashlib.sha256(other.compress(PROSE).to_bytes()).hexdigest()[:16] == "11fd31c958c20375"
    assert other.decompress(archive) == PROSE


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ",
        "\ufeffline\r\nline\rline\n\n",
        f"{END} the {END}{END}\0\x7f\t ",
        "é e\u0301 \ufffd 数値 👩\u200d💻 שלום \U0010ffff",
        *("x" * (CONTEXT + more) for more in (-1, 0, 1)),
    ],
    ids=ascii,
)
def test_any_text_comes_back(codec, text):
    assert codec.decompress(codec.compress(text)) == text


def test_a_file_of_version_1_still_decodes(oxz):
    """The example of oxfuse 0.1.0 wrote it. Never write it again."""
    shutil.copy(Path(__file__).with_name("version1.oxz"), "packed")
    assert oxz("decompress packed restored").exit_code == 0
    assert Path("restored").read_text() == PROSE


def test_any_damage_is_detected(text_codec, codec):
    data = codec.compress(PROSE).to_bytes()
    flipped = [data[:i] + bytes([byte ^ 1 << i % 8]) + data[i + 1 :] for i, byte in enumerate(data)]
    for damaged in (*flipped, *(data[:i] for i in range(len(data))), data + b"\n"):
        with pytest.raises(text_codec.CodecError, match="damaged"):
            text_codec.Archive.from_bytes(damaged)


@pytest.mark.parametrize(("position", "message"), [(0, "another model"), (5, "came out wrong")])
def test_a_model_that_differs_slightly_is_detected(text_codec, codec, folder, tmp_path, position, message):
    changed = shutil.copytree(folder, tmp_path / "changed")
    weights = load_file(folder / "model.safetensors")
    weights["wpe.weight"][position, 0] += 1e-4
    save_file(weights, changed / "model.safetensors")
    with pytest.raises(text_codec.CodecError, match=message):
        text_codec.Codec(changed).decompress(codec.compress(PROSE))


def test_the_commands_restore_a_file_and_show_progress_and_sizes(oxz, tmp_path):
    data = f"\ufeff{PROSE}\r\n".encode()
    (tmp_path / "text").write_bytes(data)
    packing, unpacking = oxz("compress text packed"), oxz("decompress packed restored --isa portable")
    assert (tmp_path / "restored").read_bytes() == data
    assert "100%" in packing.stderr and "100%" in unpacking.stderr
    sizes = [int(line[7:].split()[0]) for line in packing.stdout.splitlines()]
    assert sizes == [len(data), (tmp_path / "packed").stat().st_size, len(lzma.compress(data))]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compress latin1 new", "byte 3 is not UTF-8"),
        ("compress text latin1", "pass --force"),
        ("compress text missing/new", "no folder"),
        ("compress text new --isa abacus", "abacus"),
        ("decompress text latin1 --force", "not written by this program"),
    ],
)
def test_a_mistake_is_explained_and_changes_no_file(oxz, tmp_path, line, message):
    files = {"text": b"text", "latin1": "café".encode("latin1")}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    result = oxz(line)
    assert result.exit_code == 1 and message in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_folder_without_a_model_is_explained(oxz, tmp_path):
    (tmp_path / "text").write_bytes(b"text")
    assert "cannot load the model" in oxz("compress text new", model=tmp_path).stderr


@pytest.mark.parametrize("alias", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("victim", ["text", "gpt2/model.safetensors"])
def test_not_even_force_replaces_a_file_that_is_read(oxz, folder, victim, alias):
    shutil.copytree(folder, "gpt2")
    Path("text").write_bytes(b"text")
    alias(Path("other"), victim)
    before = Path(victim).read_bytes()
    for target in victim, "other":
        assert "this command reads it" in oxz(f"compress text {target} --force", model="gpt2").stderr
        assert Path(target).read_bytes() == before
