"""The contract suite as a tool: its targets, its report, its random graphs and its pytest options."""

import ast
import os
import subprocess
import sys
from collections import Counter

import pytest

import oxfuse as ox
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.testing import Target, Work, check_backend, contract_checks, targets
from oxfuse.testing.fuzz.moves import MOVES
from oxfuse.testing.fuzz.recipes import random_case

PLUGIN = "oxfuse_backends = offering(Idle('wide', isas=('v1', 'v2')), Idle('absent', 'no device', ('v1',)))"


def test_there_is_a_target_for_each_instruction_set(install_plugin):
    install_plugin("fake", PLUGIN)
    reasons = {target.name: target.unavailable_reason() for target in targets()}
    assert (
        reasons.items()
        >= {"reference": None, "wide-v1": None, "wide-v2": None, "absent": "no device"}.items()
    )
    assert [target.options for target in targets("wide", isa="v2", threads=1)] == [
        {"isa": "v2", "threads": 1}
    ]


@pytest.mark.parametrize(("name", "reason"), [("absent", "no device"), ("unheard-of", "it is not installed")])
def test_a_backend_that_cannot_run_does_not_pass(install_plugin, name, reason):
    install_plugin("fake", PLUGIN)
    with pytest.raises(AssertionError, match=f"`{name}` is unavailable: {reason}"):
        check_backend(name)


@pytest.mark.slow
def test_a_backend_that_does_nothing_itself_is_shown_up(install_plugin, monkeypatch):
    monkeypatch.setattr("oxfuse.passes.expansions.EXPANDED", ())
    install_plugin("fake", PLUGIN)
    work = check_backend("wide", isa="v1", examples=0)
    assert work.share == 0
    rewritten = Kind.CORE, Kind.COMPLEX, Kind.FACTORIZATION
    offered = {name for name, primitive in PRIMITIVES.items() if primitive.kind not in rewritten}
    assert work.left.keys() == offered, "the fixed checks must reach every primitive"
    with pytest.raises(AssertionError, match=r"`wide-v1` fails .* strict=True forbids"):
        check_backend("wide", strict=True)


def test_the_report_lists_the_primitives_that_stand_out():
    few, many = Counter(matmul=3), Counter(matmul=1, add=1196)
    assert str(Work(few, many)) == "ran 3 of 1,200 nodes itself (0.2%), namely matmul 3 of 4"
    assert str(Work(many, few)) == "ran 1,197 of 1,200 nodes itself (99.8%); it left matmul 3 of 4"
    assert str(Work(few)) == "ran 3 of 3 nodes itself (100.0%)"


@pytest.mark.slow
def test_every_move_makes_nodes_and_a_recipe_gives_one_case():
    for name in MOVES:
        first, second = (random_case(5, [(name, seed) for seed in range(6)]) for _ in range(2))
        assert name in {node.origin.name for node in first.graph.nodes}
        assert str(first.graph) == str(second.graph)
        assert list(map(ox.digest, first.wanted[0])) == list(map(ox.digest, second.wanted[0]))


@pytest.mark.slow
def test_the_seed_and_the_number_of_examples_decide_the_random_graphs():
    def work(examples, seed):
        target = Target("reference")
        contract_checks(examples, seed)["random_graphs"](target)
        return target.work.own

    assert work(5, 1) == work(5, 1) != work(5, 2)
    assert work(5, 1).total() < work(20, 1).total()


def test_importing_the_suite_needs_neither_pytest_nor_hypothesis():
    script = (
        "import sys; sys.modules.update(pytest=None, hypothesis=None); import oxfuse.testing as t;"
        "t.contract_checks()['relu_clamps_negatives'](t.Target('reference'))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.fixture
def run_pytest(install_plugin, pytestconfig):
    """Runs one check of this repository's contract test, with the fake plugin installed."""
    paths = [str(install_plugin("fake", PLUGIN)), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, "-m", "pytest", "tests/test_contract.py", "-k", "relu_clamps", "-rs"]
    return lambda *options: subprocess.run(
        [*command, "-p", "no:cacheprovider", *options],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )


def test_pytest_picks_up_a_plugin_and_skips_an_unavailable_backend_with_its_reason(run_pytest):
    result = run_pytest("--require-backend", "wide", "--require-backend", "wide-v2")
    assert result.returncode == 0, result.stdout
    assert "absent is unavailable: no device" in result.stdout
    assert "wide-v2 ran 0 of 2 nodes itself" in result.stdout
    assert "reference ran 2 of 2 nodes itself" in result.stdout


@pytest.mark.parametrize(("name", "reason"), [("absent", "no device"), ("wide-v3", "there are only")])
@pytest.mark.slow
def test_a_required_backend_cannot_be_skipped(run_pytest, name, reason):
    result = run_pytest("--require-backend", name)
    assert result.returncode != 0
    assert f"the required backend `{name}` is unavailable: {reason}" in result.stderr


def test_the_example_backend_is_short_and_uses_only_public_names(pytestconfig):
    source = (pytestconfig.rootpath / "examples/plain-backend/oxfuse_plain.py").read_text()
    assert len(source.splitlines()) < 200
    nodes = list(ast.walk(ast.parse(source)))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "oxfuse" in line] == ["import oxfuse as ox"]
    used = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "ox"
    }
    assert used <= set(ox.__all__)


def test_the_backend_in_the_manual_works(install_plugin, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/backends.md").read_text()
    install_plugin("adder", manual.split("```python")[1].split("```")[0])
    target = Target("adder")
    contract_checks()["subnormals_are_kept"](target)
    assert target.work.own.keys() == {"add"}
