import copy
import pickle

import numpy as np
import pytest

import oxfuse as ox


@pytest.fixture
def waiting():
    return ox.tensor([1.0, 2.0]) * 2


def test_types_and_shapes_are_known_without_running(waiting):
    grid = waiting[:, None] + ox.zeros(3, dtype=ox.float64)
    assert (grid.dtype, grid.shape, grid.ndim, grid.size, len(grid)) == (np.float64, (2, 3), 2, 6, 2)
    assert repr(grid) == "Tensor(<lazy>, shape=(2, 3), dtype=float64)"
    assert not (grid.is_realized or waiting.is_realized)


def test_python_floats_are_float32_and_arrays_keep_their_type():
    made = [ox.tensor(data) for data in (1.5, [1], [True], np.ones(1), np.int8(1))]
    assert [t.dtype for t in made] == [ox.float32, ox.int64, ox.bool, ox.float64, ox.int8]
    assert ox.tensor([1], dtype="float16").dtype == ox.float16
    assert ox.tensor(made[1], ox.uint8).tolist() == [1]


def test_a_list_may_hold_tensors(waiting):
    stacked = ox.asarray([waiting, [5, 6]], dtype=ox.result_type(waiting, 1))
    assert not waiting.is_realized
    assert (stacked.dtype, stacked.tolist()) == (ox.float32, [[2, 4], [5, 6]])


def test_numpy_functions_record_or_read(waiting):
    recorded = np.sum(np.sqrt(waiting * 8) // 1)
    assert not waiting.is_realized
    assert recorded.item() == 9
    assert np.allclose(waiting, [2, 4])


@pytest.mark.parametrize("read", [ox.Tensor.numpy, ox.Tensor.tolist, np.asarray, np.array, np.from_dlpack])
def test_reading_computes(waiting, read):
    assert list(read(waiting)) == [2, 4]
    assert repr(waiting) == "Tensor([2., 4.], dtype=float32)"


@pytest.mark.parametrize(
    "use", [ox.tensor, ox.positive, lambda a: ox.zeros(2) + a, lambda a: a + ox.zeros(2)]
)
def test_changing_an_array_afterwards_changes_nothing(use):
    array = np.array([1, 2], np.float32)
    first = use(array)
    array[:] = 9
    assert (first.tolist(), use(array).tolist()) == ([1, 2], [9, 9])


@pytest.mark.parametrize("read", [ox.Tensor.numpy, np.array, np.from_dlpack])
def test_writing_into_a_result_changes_nothing(waiting, read):
    result = read(waiting)
    if result.flags.writeable:  # Older versions of NumPy import through DLPack as read-only.
        result[:] = 0
    assert not np.shares_memory(result, np.asarray(waiting))
    assert waiting.tolist() == [2, 4]


def test_asarray_is_a_read_only_view(waiting):
    view = np.asarray(waiting)
    assert np.shares_memory(view, np.asarray(waiting, copy=False))
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 0
    assert np.asarray(waiting, np.int8).tolist() == [2, 4]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(waiting, np.int8, copy=False)


def test_one_element_becomes_a_python_number(waiting):
    total = waiting.sum() + 0.5
    assert (float(total), int(total), total.item(), f"{total:.2f}") == (6.5, 6, 6.5, "6.50")
    assert total > 6
    assert not total > 7
    assert "abc"[waiting.argmax()] == "b"
    assert [float(x) for x in waiting] == [2, 4]


@pytest.mark.parametrize("convert", [bool, int, float, ox.Tensor.item])
def test_several_elements_are_not_a_number(waiting, convert):
    with pytest.raises(ox.errors.ShapeRule, match=r"\[2\] is not one value"):
        convert(waiting)


def test_a_float_is_not_an_index():
    with pytest.raises(TypeError, match="float32"):
        range(ox.tensor(1.0))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_has_the_contents(waiting, holds, clone):
    holds(clone(waiting), [2, 4])


def test_the_class_is_not_a_constructor():
    with pytest.raises(TypeError, match=r"ox\.tensor"):
        ox.Tensor([1.0])


def test_errors_come_when_the_call_is_made(waiting):
    with pytest.raises(ox.errors.ShapeRule, match="add: cannot broadcast"):
        waiting + ox.zeros(3)
    with pytest.raises(ox.errors.TypeRule, match="300 does not fit"):
        ox.zeros(1, dtype=ox.int8) + 300
    with pytest.raises(ox.errors.InvalidAttribute, match="axis 1"):
        waiting.sum(axis=1)


def test_scalars_that_python_calls_equal_stay_apart(holds):
    flags = ox.tensor([True])
    assert [(flags + one).dtype for one in (True, 1, 1.0, np.int8(1))] == [bool, "int64", "float32", "int8"]
    zeros = [ox.ones(1) * zero for zero in (0.0, -0.0)]
    ox.realize(*zeros)
    holds(zeros[0], [0.0])
    holds(zeros[1], [-0.0])
