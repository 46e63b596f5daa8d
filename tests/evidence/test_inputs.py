import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.evidence import random_inputs, run, write_tensors

PAIR = "(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"


def test_random_inputs_depend_on_the_seed_and_the_name_and_never_change(parse):
    first, second = (random_inputs(parse(PAIR), {"n": 1000}, seed) for seed in (0, 1))
    assert len({ox.digest(x) for x in [*first.values(), *second.values()]}) == 4
    assert (round(first["a"].mean()), round(first["a"].std())) == (0, 1)
    assert ox.digest(first["a"])[:16] == "8f24c291946e457b"


def test_indices_cover_the_table_that_they_index(builder):
    ids = builder.node("cast", "Cast", [builder.input("ids", [200], "int32")], to=7)
    rows = builder.node("rows", "Gather", [builder.constant("table", np.ones((5, 2))), ids])
    assert set(random_inputs(builder.finish([rows]))["ids"]) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    "graph",
    [
        "(float[3] x, int64 axis) => (float[3] y) { y = CumSum(x, axis) }",
        "(float[1, 1, 2, 2] x, float[4] scales) => (float[a, b, c, d] y) { y = Resize(x, , scales) }",
    ],
)
def test_plainer_values_are_tried_where_random_ones_are_refused(parse, graph):
    outcome = run(parse(graph), random=True)
    assert outcome.outputs[0].shape == outcome.inputs["x"].shape


def test_sizes_are_chosen_to_meet_the_models_guards(parse):
    body = "{ all = Concat<axis = 0>(past, now) y = Mul(all, mask) }"
    feeds = random_inputs(
        parse(f"(float[p] past, float[s] now, float[t] mask) => (float[t] y) {body}"), {"s": 2}
    )
    assert feeds["mask"].tolist() == [1] * (len(feeds["past"]) + 2)


def test_random_inputs_take_their_sizes_from_the_given_ones(parse):
    assert run(parse(PAIR), {"a": [1, 2, 3]}, random=True).inputs["b"].shape == (3,)
    with pytest.raises(errors.MissingInput):
        run(parse(PAIR), {"a": [1, 2, 3]})


def test_a_huge_size_is_refused_before_it_is_drawn(parse):
    with pytest.raises(errors.TensorLimit):
        random_inputs(parse(PAIR), {"n": 10**15})


def test_files_feed_inputs_by_name_and_else_in_order(parse, tmp_path):
    one, five = tmp_path / "one.npy", tmp_path / "lr=5.npy"
    np.save(one, np.float32([1]))
    np.save(five, np.float32([5]))
    assert run(parse(PAIR), [str(five), one]).outputs["y"] == 4
    assert run(parse(PAIR), [f"b={five}", one]).outputs["y"] == -4
    with pytest.raises(errors.DuplicateName):
        run(parse(PAIR), [f"a={one}", f"a={five}"])
    with pytest.raises(errors.InputCount):
        run(parse(PAIR), [one, one, one])


def test_a_file_of_another_type_is_not_converted(parse, tmp_path):
    np.savez(tmp_path / "in.npz", a=[0.1], b=[0.2])
    with pytest.raises(errors.InputType, match="float32, not float64"):
        run(parse(PAIR), tmp_path / "in.npz")


def test_a_sequence_goes_through_a_file(parse, tmp_path):
    write_tensors(tmp_path / "in.npz", {"s": [np.float32([1]), np.float32([2, 3])]})
    model = parse("(seq(float[n]) s) => (float[m] y) { y = ConcatFromSequence<axis = 0>(s) }")
    assert run(model, tmp_path / "in.npz").outputs["y"].tolist() == [1, 2, 3]
