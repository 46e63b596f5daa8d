import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from oxfuse import evidence
from oxfuse.cli import main
from oxfuse.errors import InvalidManifest

CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def oxfuse(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return call


def test_the_text_goes_to_stdout_and_the_speed_and_digest_to_stderr(oxfuse, folder, lm):
    out, err = oxfuse("generate", folder, "Hi", "-n", 6, "--temperature", 1, "--top-k", 9, "--seed", 3)
    expected = lm.generate(CHAT, 6, temperature=1, top_k=9, seed=3)
    assert out == f"{expected.text}\n"
    assert re.fullmatch(
        rf"prompt: 21 tokens, .*6 tokens, [\d.]+ tokens/s.*\ndigest: {expected.digest}\n", err
    )


@pytest.mark.parametrize(
    "flags, prompt", [(["--raw"], "Hi"), (["--system", "Be"], [{"role": "system", "content": "Be"}, *CHAT])]
)
def test_a_prompt_may_be_raw_or_follow_a_system_message(oxfuse, folder, lm, flags, prompt):
    found = json.loads(oxfuse("generate", folder, "Hi", "-n", 3, "--json", *flags).out)
    expected = lm.generate(prompt, 3)
    assert (found["tokens"], found["logprobs"]) == (expected.tokens, expected.logprobs.tolist())


def test_a_file_of_prompts_runs_as_a_batch_in_order(oxfuse, folder, lm):
    lines = ["Hi", {"messages": CHAT, "seed": 4, "id": "b"}, {"prompt": [1] * 599}, CHAT]
    Path("p.jsonl").write_text("\r\n\r\n".join(map(json.dumps, lines)), "utf-8-sig")
    out, err = oxfuse("generate", folder, "--prompts", "p.jsonl", "-n", 4, "--temperature", 1, "--seed", 2)
    found = list(map(json.loads, out.splitlines()))
    expected = lm.generate_many([CHAT, CHAT, [1] * 599, CHAT], [2, 4, 2, 2], max_tokens=4, temperature=1)
    assert [line["digest"] for line in found] == [each.digest for each in expected]
    assert [line.get("id") for line in found] == [None, "b", None, None]
    assert "4 of 4 prompts: 13 tokens" in err


@pytest.mark.parametrize(
    "line, problem",
    [
        ("Hi", "not valid JSON"),
        ('{"text": "Hi"}', "unknown key `text`"),
        ("{}", "either"),
        ('{"prompt": "Hi", "id": NaN}', "an id is"),
        ("[999]", "token id"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(oxfuse, folder, line, problem):
    Path("p.jsonl").write_text(f'"Hi"\n\n{line}\n')
    out, err = oxfuse("generate", folder, "--prompts", "p.jsonl", status=1)
    assert not out
    assert re.fullmatch(rf"error\[E302\]: .*{problem}.* \(at line 3\)\n", err)


def test_a_prompt_or_a_file_is_needed(oxfuse, folder):
    assert "either PROMPT or --prompts" in oxfuse("generate", folder, status=2).err


def test_a_manifest_does_not_replace_the_model(oxfuse, tiny):
    path = tiny().gguf()
    assert "also reads it" in oxfuse("generate", path, "Hi", "--manifest", path, status=1).err


@pytest.fixture
def manifest(oxfuse, folder):
    oxfuse(
        "generate",
        folder,
        "Hi",
        "-n",
        3,
        "--temperature",
        1,
        "--seed",
        9,
        "--stop",
        "x",
        "--manifest",
        "m.json",
    )
    return json.loads(Path("m.json").read_text())


def test_a_manifest_is_confirmed_on_every_backend(manifest, folder, target):
    assert evidence.replay(manifest, folder, backend=target.backend, **target.options).confirmed


def test_a_replay_names_what_differs(oxfuse, manifest, folder, tiny):
    assert oxfuse("replay", "m.json", folder).out.endswith("verdict: confirmed\n")
    assert (
        "model: `config.json` has SHA-256" in oxfuse("replay", "m.json", tiny("qwen2").folder(), status=1).out
    )
    manifest["generation"]["seeds"] = [8]
    assert "other bits" in evidence.replay(manifest, folder).verdict
    del manifest["generation"]["top_k"]
    with pytest.raises(InvalidManifest, match="`top_k` is missing"):
        evidence.replay(manifest, folder)


def test_a_prompt_may_come_from_stdin_and_onnx_is_not_imported(folder, lm):
    command = [sys.executable, "-X", "importtime", "-m", "oxfuse", "generate", folder, "-", "-n", "2"]
    done = subprocess.run(command, input="Hi", capture_output=True, text=True, check=True)
    assert lm.generate(CHAT, 2).digest in done.stderr
    assert not re.search(r"\| +onnx$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_a_manifest_does_not_replace_a_redirected_file(folder, tmp_path, stream):
    (path := tmp_path / "lines.jsonl").write_text('"Hi"\n')
    command = [sys.executable, "-m", "oxfuse", "generate", folder, "-n", "1", "--manifest", path]
    command += ["--prompts", "-"] if stream == "stdin" else ["Hi"]
    with path.open("r+") as file:
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **{stream: file})
    assert f"it is this command's {stream}" in done.stderr
    assert (done.returncode, path.read_text()) == (1, '"Hi"\n')


@pytest.mark.parametrize("path, problem", [("absent/m.json", "no folder `absent`"), (".", "is a folder")])
def test_a_manifest_without_a_place_is_refused_before_anything_runs(oxfuse, folder, path, problem):
    out, err = oxfuse("generate", folder, "Hi", "-n", 1, "--manifest", path, status=1)
    assert not out
    assert problem in err
