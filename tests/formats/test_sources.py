import shutil
import sys
from types import SimpleNamespace

import onnx
import pytest

import oxfuse as ox
from oxfuse.demo.__main__ import MODEL


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for huggingface_hub, with the demo as onnx/m.onnx and onnx/w. Lists the requests."""
    requests = []
    for side in ("remote", "cache"):
        (tmp_path / side / "onnx").mkdir(parents=True)
    onnx.save(
        onnx.load(str(MODEL)), tmp_path / "remote/onnx/m.onnx", save_as_external_data=True, location="w"
    )

    def download(repository, name, revision):
        requests.append((repository, revision, name))
        return shutil.copy(tmp_path / "remote" / name, tmp_path / "cache" / name)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    return requests


def test_a_hubs_model_comes_with_its_external_data(hub):
    assert str(ox.load("hf://owner/repo@v1/onnx/m.onnx")) == str(ox.load(MODEL))
    assert hub == [("owner/repo", "v1", "onnx/m.onnx"), ("owner/repo", "v1", "onnx/w")]


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("hf://owner/repo", "OWNER/REPO/FILE"),
        ("hf://owner/repo/../m", "outside"),
        ("hf://owner/repo/m", "No such"),
    ],
)
def test_a_bad_address_is_a_file_error(hub, address, words):
    with pytest.raises(ox.errors.FileError, match=words):
        ox.load(address)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ox.errors.FileError, match=r"oxfuse\[hf\]"):
        ox.load("hf://owner/repo/m.onnx")
