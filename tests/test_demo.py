import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import oxfuse as ox
from oxfuse.demo import __main__ as demo

SENTENCES = [
    b"A graph and its inputs determine every output bit.",
    b"The backend does not.",
    b"Nor does the instruction set, the thread count or the size of the batch.",
]
# Each byte is a token, and short rows are padded with zeros.
TOKENS = np.array(SENTENCES).view(np.uint8).reshape(len(SENTENCES), -1).astype(np.int64)
FEEDS = {"tokens": TOKENS, "mask": np.sign(TOKENS)}
DIGEST = "a636d5ba23ce5cbe82f0e6a4c9f3f6f8ae99a8cba5094484757692bf1b6d6691"


def test_the_script_reproduces_the_bundled_model():
    script = runpy.run_path(str(Path(__file__).parent.parent / "scripts/make_demo_model.py"))
    assert script["make_model"]() == onnx.load_model_from_string(demo.MODEL.read_bytes())


def test_the_model_agrees_with_onnxs_own_evaluator():
    (expected,) = ReferenceEvaluator(demo.MODEL.read_bytes()).run(None, FEEDS)
    np.testing.assert_allclose(ox.compile(demo.MODEL, "reference").run(FEEDS)[0], expected, atol=1e-5)


def test_the_model_keeps_its_digest(target):
    assert ox.digest(target.compile(demo.MODEL).run(FEEDS)[0]) == DIGEST


def test_the_demo_verifies_the_model_on_every_backend(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(demo.__file__, run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.endswith("pass")]
    assert (ended.value.code, {row[0] for row in rows}) == (0, set(ox.available_backends()))
