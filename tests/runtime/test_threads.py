import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


def test_many_threads_get_the_bits_of_one(service, rows, switch_interval):
    shared, alone = service(), service()
    switch_interval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(shared, rows * 6))
    assert list(map(ox.digest, found)) == [ox.digest(alone(x)) for x in rows] * 6


def test_a_run_lets_other_threads_work(switch_interval):
    model = ox.compile(ox.trace(lambda x: x @ x, ox.Spec([400, 400])), threads=1)
    x, seen = np.ones((400, 400), np.float32), threading.Event()
    model.run([x])
    runs = []

    def serve():
        while len(runs) < 1000 and not seen.is_set():
            runs.append(model.run([x])[0][0, 0])

    switch_interval(1000)  # So this thread only gets the GIL back if the other gives it up.
    server = threading.Thread(target=serve)
    server.start()
    seen.set()
    server.join()
    assert len(runs) < 1000


def test_a_process_ends_cleanly_while_daemon_threads_run(script):
    assert script("exit_midway.py") == ["served"]
