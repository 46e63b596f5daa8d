"""Ctrl-C, as an alarm that has its handler. tests/backends/cpu has the long run of one native call."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph.model import Origin
from oxfuse.ops.recording import Recorder

LOOP = """(bool endless, float[2] x) => (y) {
    y = Loop("", yes, x) <body = step (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity(endless)  b = Neg(a) }> }"""


@contextmanager
def interrupted(seconds):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_an_endless_loop_stops_and_the_model_still_works(parse, backend):
    model = ox.compile(parse(LOOP.replace('"", yes', '"", ""')), backend)
    stoppable = ox.compile(parse(LOOP.replace("=> (y)", "=> (y) <bool yes = {1}>")), backend)
    for each in (model, stoppable):
        with interrupted(0.03):
            each.run([True, [1, 2]])
    assert stoppable.run([False, [1, 2]])[0].tolist() == [-1, -2]


def test_a_long_product_on_the_reference_backend_stops():
    model = ox.compile(ox.trace(lambda x: x @ x @ x, ox.Spec(["n", "n"])), "reference")
    x = np.eye(2048, dtype=np.float32)
    with interrupted(0.05):
        model.run([x])
    assert model.run([[[2]]])[0].tolist() == [[8]]


def test_a_recording_that_an_interrupt_left_open_does_not_come_back():
    recorder = Recorder(ox.Limits(), evaluate)
    with recorder.recording(Origin()):
        left_open = recorder.recording(Origin())
        left_open.__enter__()
    settings = np.geterr()
    del left_open
    assert ox.jit(lambda x: x + 1)(np.zeros(1)).tolist() == [1]
    assert np.geterr() == settings
