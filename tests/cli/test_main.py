import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import oxfuse as ox
from oxfuse import evidence

DOCS = Path(__file__).parents[2] / "docs"
COMMAND = [sys.executable, "-m", "oxfuse"]


def test_help_imports_neither_numpy_nor_the_compiler():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "verify" in done.stdout, "click" in imported) == (0, True, True)
    assert not imported & {"numpy", "onnx", "rich", "oxfuse.graph"}


def test_the_version(oxfuse):
    assert oxfuse("--version").out == f"oxfuse {ox.__version__}\n"


@pytest.mark.parametrize(
    "line",
    [
        "run",
        "walk graph.json",
        "run graph.json --dim rows",
        "run graph.json --dim rows=-1",
        "run graph.json --dim rows=1 --dim rows=2",
        "run graph.json --threads 0",
        "verify graph.json --against tvm",
    ],
)
def test_wrong_usage_exits_with_2(oxfuse, line):
    result = oxfuse(line, status=2)
    assert (result.out, "Error:" in result.err) == ("", True)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("check missing.onnx", "E101"),
        ("check .", "E101"),
        ("check inputs.json", "E100"),
        ("check graph.json --backend abacus", "E021"),
        ("check graph.json --isa mmx", "E021"),
        ("check graph.json --disable-pass polish", "E106"),
        ("check graph.json --dim columns=2", "E020"),
        ("check graph.json --dim rows=3 --max-macs 11", "E109"),
        ("run graph.json", "E103"),
        ("run graph.json -i inputs.json --dim rows=2", "E014"),
        ("run graph.json -i inputs.json --max-macs 3", "E109"),
        ("run graph.json -i model.onnx", "E102"),
        ("run model.onnx -i inputs.json", "E105"),
        ("run graph.json --random -o out.csv", "E102"),
        ("run graph.json --random -o z=out.npy", "E004"),
        ("replay graph.json graph.json", "E112"),
        ("verify graph.json --mask m", "E020"),
        ("inspect graph.json --picture graph.bmp", "E101"),
    ],
)
def test_a_failure_is_one_line_with_its_code(oxfuse, line, code):
    result = oxfuse(line, status=1)
    assert result.out == ""
    assert re.fullmatch(rf"error\[{code}\]: .+\n", result.err)


@pytest.mark.parametrize(
    ("raised", "status", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (MemoryError(), 1, "error[E205]: out of memory\n"),
        (KeyError("k"), 1, "error[E000]: a fault in oxfuse: KeyError: 'k'; OXFUSE_TRACEBACK=1 shows where\n"),
    ],
)
def test_nothing_ends_in_a_traceback(oxfuse, monkeypatch, raised, status, message):
    def fail():
        raise raised

    monkeypatch.setattr(evidence, "backends", fail)
    assert oxfuse("backends", status=status).err == message


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "run", "graph.json", "--random"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("script", "status"),
    [('ulimit -f 1; "$@" > out', 1), ('"$@" | head -c 9; exit $PIPESTATUS', 141), ('"$@" >&-', 1)],
    ids=["full", "closed midway", "closed"],
)
def test_output_that_is_cut_short_fails_without_a_buffer_too(script, status):
    done = subprocess.run(
        ["bash", "-c", script, "bash", *COMMAND, "run", "graph.json", "--dim", "rows=9000"],
        env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status
    assert re.fullmatch(r"error\[E101\]: .+\n" if status == 1 else "", done.stderr)


def test_the_commands_of_the_manual_run_in_order(oxfuse):
    pytest.importorskip("onnxruntime")
    blocks = re.findall(r"^```sh\n(.*?)^```", (DOCS / "cli.md").read_text("utf-8"), re.MULTILINE | re.DOTALL)
    lines = [line for line in "".join(blocks).splitlines() if "hf://" not in line]
    assert len(lines) > 9
    for line in lines:
        assert oxfuse(line.partition("#")[0].removeprefix("oxfuse")).out


def test_the_manual_names_every_option():
    from oxfuse.cli import command

    page = "".join((DOCS / name).read_text("utf-8") for name in ("cli.md", "llm.md"))
    flags = {flag for each in command.commands.values() for option in each.params for flag in option.opts}
    assert [flag for flag in flags if flag.startswith("--") and flag not in page] == []


def test_the_example_of_the_json_format_prints_what_its_page_says(oxfuse):
    page = (DOCS / "json-graphs.md").read_text("utf-8")
    graph, inputs, outputs = re.findall(r"^```json\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    Path("graph.json").write_text(graph)
    Path("inputs.json").write_text(inputs)
    assert oxfuse("run graph.json --inputs inputs.json").out == outputs
