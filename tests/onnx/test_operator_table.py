import runpy
from pathlib import Path


def test_the_manual_lists_the_registered_operators():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/make_operator_table.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/make_operator_table.py"
