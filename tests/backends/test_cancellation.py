import threading

import numpy as np
import onnx.parser
import pytest

import oxfuse as ox
from oxfuse.backends.cancellation import Cancellation, Cancelled, cancellable

COUNTING = """
<ir_version: 8, opset_import: ["": 18]>
counting (int64 count, float[4] x) => (float[4] y) <bool yes = {1}> {
    y = Loop(count, yes, x) <body = body (int64 i, bool go, float[4] a) => (bool on, float[4] b) {
        on = Identity(go)
        one = Constant <value = float {1}> ()
        b = Add(a, one)
    }>
}
"""


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_endless_loop_is_stopped_and_the_model_still_works(backend):
    model, x = ox.compile(onnx.parser.parse_model(COUNTING), backend), np.zeros(4, np.float32)
    cancellation = Cancellation()
    threading.Timer(0.05, setattr, [cancellation, "requested", True]).start()
    with pytest.raises(Cancelled), cancellable(cancellation):
        model.run([2**62, x])
    assert model.run([3, x])[0].tolist() == [3] * 4
    cancellation.requested = False
    with cancellable(cancellation):
        assert model.run([2, x])[0].tolist() == [2] * 4
