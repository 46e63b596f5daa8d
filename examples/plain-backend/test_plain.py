from oxfuse.testing import check_backend


def test_the_contract_holds():
    work = check_backend("plain")
    print(work)
    assert work.own["matmul"] > 0
