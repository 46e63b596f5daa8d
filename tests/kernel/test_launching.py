import numpy as np
import pytest

from oxfuse import errors
from oxfuse.graph.dtypes import frozen
from oxfuse.kernel import ProgramBuilder, launch

X = np.arange(4, dtype=np.int32)
Y = np.zeros(8, np.int32)


@pytest.fixture
def shift():
    p = ProgramBuilder()
    x, y = p.buffer("x", "int32"), p.buffer("y", "int32")
    p.store(y, p.load(x, ["n"]) + p.scalar("by", "int32"))
    return p.lower()


def test_an_array_that_is_only_read_may_have_any_layout(shift):
    y = np.zeros(4, np.int32)
    launch(shift, frozen(X.reshape(2, 2).T), y, 10, sizes={"n": 4})
    assert y.tolist() == [10, 12, 11, 13]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "problem"),
    [
        ((X, Y), {}, errors.InputCount, "takes 3 arguments"),
        ((X.tolist(), Y, 1), {}, errors.InputType, "`x` must be an array of int32, not list"),
        ((X.astype("f"), Y, 1), {}, errors.InputType, "`x` must be int32, not float32"),
        ((X, Y, 0.5), {}, errors.InputType, "`by` must be a number of type int32"),
        ((X, Y, 2**31), {}, errors.InputType, "`by` must be a number of type int32"),
        ((X, frozen(Y), 1), {}, errors.InvalidAttribute, "`y` is written"),
        ((X, Y[::2], 1), {}, errors.InvalidAttribute, "row-major"),
        ((Y[:4], Y[2:], 1), {}, errors.InvalidAttribute, "cannot overlap `x`"),
        ((X, Y, 1), {"sizes": {}}, errors.InvalidAttribute, "lacks `n`"),
        ((X, Y, 1), {"sizes": {"n": -1}}, errors.InvalidAttribute, "the size `n`"),
        ((X, Y, 1), {"groups": -1}, errors.InvalidAttribute, "groups"),
        ((X, Y, 1), {"group": 1}, errors.InvalidAttribute, "no group 1 in a grid of 1"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(shift, arguments, options, error, problem):
    with pytest.raises(error, match=problem):
        launch(shift, *arguments, **{"sizes": {"n": 4}} | options)
    assert not Y.any()
