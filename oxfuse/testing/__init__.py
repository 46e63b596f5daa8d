"""Assertions on bits for a user's tests, and the contract suite, which holds a backend to the reference.

Only the check of random graphs needs Hypothesis, and nothing here needs pytest.
"""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.testing.bits import assert_golden, assert_same_bits
    from oxfuse.testing.suite import check_backend, contract_checks
    from oxfuse.testing.target import Target, Work, targets

__all__ = [
    "Target",
    "Work",
    "assert_golden",
    "assert_same_bits",
    "check_backend",
    "contract_checks",
    "targets",
]
