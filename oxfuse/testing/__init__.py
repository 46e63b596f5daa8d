"""The contract suite, which holds any backend to the reference backend's bits.

Only the check of random graphs needs Hypothesis, and nothing here needs pytest.
"""

from oxfuse.testing.suite import check_backend, contract_checks
from oxfuse.testing.target import Target, Work, targets

__all__ = ["Target", "Work", "check_backend", "contract_checks", "targets"]
