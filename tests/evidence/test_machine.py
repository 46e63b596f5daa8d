from oxfuse.evidence import selftest
from oxfuse.evidence.probes import probes
from oxfuse.testing import targets


def test_every_target_matches_the_golden_digests():
    result = selftest()
    assert [row.problems for row in result.table if row.problems] == []
    ran = [row.matched for row in result.table if row.outcome == "pass"]
    assert ran == [len(probes())] * sum(not target.unavailable_reason() for target in targets())


def test_one_ulp_in_one_function_is_caught(faulty):
    result = selftest([faulty()])
    assert (result.passed, list(result.table[0].problems)) == (False, ["float32 functions"])
