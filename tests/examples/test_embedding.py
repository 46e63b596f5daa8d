"""The embedder, with a table of seeded vectors as its network."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from distributed import Client
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["?", "same", "bits", "on", "every", "machine", "überall"]
TABLE = np.random.default_rng(0).standard_normal((len(WORDS), 8), np.float32)
LINES = ["same bits", "on every machine", "überall", "bits on bits on bits", "same"]


@pytest.fixture
def embed(example, parse, tmp_path, monkeypatch):
    network = parse(
        """(int64[batch, seq] input_ids, int64[batch, seq] attention_mask) => (last_hidden_state)
        { last_hidden_state = Gather(table, input_ids) }""",
        opset=11,
    )
    network.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    (tmp_path / "onnx").mkdir()
    onnx.save(network, tmp_path / "onnx/model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(tmp_path / "tokenizer.json")

    script = example("embedding/embed")
    monkeypatch.setattr(script, "Client", partial(Client, processes=False, host="tcp://127.0.0.1"))
    monkeypatch.chdir(tmp_path)

    def run(corpus, *options):
        (tmp_path / "corpus.txt").write_bytes(corpus)
        return CliRunner().invoke(script.main, ["corpus.txt", "out.npy", "--model", ".", *options])

    return run


def test_each_line_gets_its_own_vector_however_it_is_saved_and_batched(embed):
    plain = embed("\n".join(LINES).encode())
    sums = np.array([sum(TABLE[WORDS.index(word)] for word in line.split()) for line in LINES])
    np.testing.assert_allclose(np.load("out.npy"), sums / np.linalg.norm(sums, axis=1)[:, None], atol=1e-6)
    windows = embed("".join(f"{line}\r\n" for line in LINES).encode("utf-8-sig"), "--batch-size=2", "--force")
    assert windows.stdout == plain.stdout


@pytest.mark.parametrize(("corpus", "problem"), [(b"", "is empty"), ("ü".encode("cp1252"), "is not UTF-8")])
def test_a_corpus_that_cannot_be_read_is_refused(embed, corpus, problem):
    result = embed(corpus)
    assert result.exit_code == 1 and problem in result.stderr


@pytest.mark.parametrize("alias", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("victim", ["corpus.txt", "tokenizer.json", "onnx/model.onnx"])
def test_not_even_force_replaces_a_file_that_is_read(embed, victim, alias):
    Path("corpus.txt").write_bytes(b"same")
    alias(Path("out.npy"), victim)
    before = Path(victim).read_bytes()
    assert "this command reads" in embed(b"same", "--force").stderr
    assert Path(victim).read_bytes() == before
