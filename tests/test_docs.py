import re
from pathlib import Path

import pytest

from oxfuse.graph.primitives import PRIMITIVES
from oxfuse.onnx.operators import rarer, registry  # noqa: F401

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # None may rely on being run in the checkout.
    # One example registers an operator.
    monkeypatch.setattr(
        registry, "OPERATORS", {name: dict(versions) for name, versions in registry.OPERATORS.items()}
    )
    names = {"__name__": page.stem}
    for code in examples(page):
        if re.search("^import torch", code, re.MULTILINE):
            pytest.importorskip("torch")
        exec(compile(code, str(page), "exec"), names)


def test_the_manual_describes_every_primitive():
    page = (ROOT / "docs/primitives.md").read_text("utf-8")
    assert [op for op in PRIMITIVES if f"`{op}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in headings]
