"""The contract suite, on every installed backend and instruction set."""

import pytest

from oxfuse.testing import contract_checks

# These may leave nothing to the reference backend.
COMPLETE = {"reference", "cpu", "cuda"}


@pytest.mark.parametrize("name", contract_checks())
def test_contract(name, target, pytestconfig):
    target.options["strict"] = target.backend in COMPLETE
    checks = contract_checks(*map(pytestconfig.getoption, ["random_graphs", "random_graphs_seed"]))
    checks[name](target)
