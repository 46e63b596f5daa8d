"""Exported decoders get sizes at which the cache is read, and their decoding is held to their prefill."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox
from oxfuse.evidence import bench, random_inputs, verify
from oxfuse.evidence.bisect import Culprit

INPUTS = """int64[batch, new] input_ids, int64[batch, total] attention_mask,
    float[batch, 1, past, width] past_key, float[batch, 1, past, width] past_value"""
PROJECTED = "q = Gather(queries, input_ids) k = Gather(keys, input_ids) v = Gather(values, input_ids)"
# As onnxruntime-genai's builder has it: the mask is reduced to lengths.
GROUPED = f"""{PROJECTED}
    count = ReduceSum<keepdims = 0>(attention_mask, one) last = Sub(count, one) lengths = Cast<to = 6>(last)
    size = Shape<start = 1>(attention_mask) scalar = Squeeze(size) length = Cast<to = 6>(scalar)
    logits, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1, do_rotary = 1>
        (q, k, v, past_key, past_value, lengths, length, cos, sin)"""
# As optimum has it: the cache is concatenated, and the mask is used as it is.
CONCATENATED = f"""{PROJECTED}
    place = Gather(places, position_ids) placed = Add(k, place)
    seen = Cast<to = 9>(attention_mask) mask = Unsqueeze(seen, middle)
    logits, present_key, present_value = Attention
        <q_num_heads = 1, kv_num_heads = 1, is_causal = 1>(q, placed, v, mask, past_key, past_value)"""
POSITIONS = ", int64[batch, new] position_ids"


def decoder(body, inputs="", outputs="", context=256):
    header = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
    signature = f"({INPUTS}{inputs}) => (logits, present_key, present_value{outputs})"
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[2] middle = {1, 2}>"
    model = onnx.parser.parse_model(f"{header} decoder {signature} {constants} {{ {body} }}")
    shapes = dict.fromkeys(["queries", "keys", "values"], (50, 16)) | {"places": (context, 16)}
    random = np.random.default_rng(0)
    for name, shape in (shapes | dict.fromkeys(["cos", "sin"], (context, 8))).items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, "f"), name))
    return model


def concatenated(body=CONCATENATED, inputs=POSITIONS, outputs=""):
    model = decoder(body, inputs, outputs)
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past + new"
    return model


def checked(model, *given, **options):
    return verify(model, *given, backends=["reference"], **options)


@pytest.mark.parametrize("model", [decoder(GROUPED), concatenated()], ids=["grouped", "concatenated"])
def test_random_inputs_read_the_whole_cache(model):
    feeds, run = random_inputs(model), ox.compile(model).run
    assert (feeds["input_ids"].shape, feeds["attention_mask"].shape) == ((1, 1), (1, 17))
    for position in 0, -1:
        other = feeds["past_value"].copy()
        other[:, :, position] += 1
        assert ox.digest(run(feeds | {"past_value": other})[0]) != ox.digest(run(feeds)[0])


@pytest.mark.parametrize(
    ("dims", "lengths"),
    [
        ({"new": 5}, (5, 16, 21)),
        ({"past": 0}, (1, 0, 1)),
        ({"total": 9}, (1, 8, 9)),
        ({"past": 3, "total": 9}, (6, 3, 9)),
        ({"new": 2, "total": 9}, (2, 7, 9)),
        ({"new": 1, "past": 64, "total": 9}, (1, 64, 9)),
    ],
)
def test_the_lengths_that_are_not_given_follow_from_the_others(dims, lengths):
    feeds = random_inputs(decoder(GROUPED), dims)
    assert (feeds["input_ids"].shape[1], feeds["past_key"].shape[2], feeds["attention_mask"].size) == lengths


@pytest.mark.parametrize(("model", "in_front"), [(decoder(GROUPED), "differs"), (concatenated(), "pass")])
def test_a_sound_decoder_passes_and_is_told_whether_it_can_be_padded_in_front(model, in_front):
    result = verify(model, backends=["cpu", "reference"])
    assert result.passed and result.verdict.endswith("padded or not, decoded as prefilled")
    assert result.front_padding.outcome == in_front
    assert ("cannot be padded in front" in str(result.front_padding)) == (in_front == "differs")


@pytest.mark.parametrize(
    ("right", "wrong", "culprit"),
    [
        ("is_causal = 1", "is_causal = 0", Culprit("logits", "Attention")),
        (
            "place = Gather(places, position_ids)",
            "n = Shape<start = 1>(input_ids) place = Slice(places, zero, n)",
            Culprit("place", "Slice"),
        ),
        (
            "placed = Add(k, place)",
            "x = Add(k, place) codes, s, z = DynamicQuantizeLinear(x) placed = DequantizeLinear(codes, s, z)",
            Culprit("codes", "DynamicQuantizeLinear"),
        ),
    ],
    ids=["sees ahead", "counts from zero in each step", "shares a scale"],
)
def test_decoding_that_differs_from_prefill_is_traced_to_its_node(right, wrong, culprit):
    model = concatenated(CONCATENATED.replace(right, wrong))
    result = checked(model, without=["rows", "padding"])
    assert (result.culprits, result.reproducible, result.invariant) == ({"decoding": culprit}, True, False)
    assert "decodes to other bits than it prefills" in result.verdict
    assert checked(model, without=["rows", "padding", "decoding"]).passed


@pytest.mark.parametrize(("update", "outcome"), [("Add(past_sum, sum)", "pass"), ("Neg(sum)", "differs")])
def test_a_recurrent_state_starts_at_zero_and_is_compared_at_the_end(update, outcome):
    body = f"{CONCATENATED} sum = ReduceSum(input_ids, one) present_sum = {update}"
    model = concatenated(body, f"{POSITIONS}, int64[batch, 1] past_sum", ", present_sum")
    assert checked(model, without=["padding"]).table[0].decoding == outcome


def test_an_input_of_unknown_meaning_leaves_decoding_unchecked():
    result = checked(concatenated(inputs=f"{POSITIONS}, int64[1] offset"), without=["padding"])
    assert result.passed and result.verdict.endswith("not checked: padding, decoding")
    assert "decoding not checked: it is not known what a step gives to `offset`" in result.notes


def test_a_backend_that_goes_wrong_only_when_decoding_fails(faulty):
    backend = faulty(lambda y, threads: -y if y.shape[2] == 9 else y)
    model = concatenated(f"{CONCATENATED} present_other = Tanh(present_key)", outputs=", present_other")
    result = verify(model, backends=["cpu", backend], without=["rows", "padding"])
    assert {row.decoding for row in result.table if row.target == "faulty"} == {"differs"}
    assert result.verdict.startswith("fail: faulty")


def test_a_given_prompt_is_the_one_that_is_decoded():
    model = concatenated(CONCATENATED.replace("is_causal = 1", "is_causal = 0"), inputs=POSITIONS)
    given = {"input_ids": np.int64([[7, 8]])}
    assert checked(model, given, without=["padding"]).table[0].decoding == "differs"


def test_onnx_runtime_decodes_on_its_own_cache():
    pytest.importorskip("onnxruntime")
    # Its tanh is not ours, so a cache of ours would differ from its prefill's.
    body = """e = Gather(keys, input_ids) logits = Tanh(e) k = Unsqueeze(logits, one)
        present_key = Concat<axis = 2>(past_key, k) present_value = Concat<axis = 2>(past_value, k)"""
    model = decoder(body)
    for output in model.graph.output:
        output.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    assert {row.decoding for row in checked(model, against="onnxruntime").against.table} == {"pass"}


@pytest.mark.parametrize(("context", "cached"), [(256, 128), (32, 16)])
def test_bench_times_one_token_after_as_many_as_there_is_room_for(context, cached):
    timing = bench(decoder(GROUPED, context=context), dims={"batch": 2}, seconds=0)
    assert [entry["shape"] for entry in timing.inputs[:2]] == [[2, 1], [2, cached + 1]]
    assert timing.tokens_per_second == 2 / timing.median


def test_two_products_in_one_step_are_attention(parse):
    model = parse("(float[1, 2, 40, 16] x) => (y) { y = Attention(x, x, x) }", opset=23)
    timing = bench(model, seconds=0)
    assert [(each.kind, each.steps) for each in timing.kinds if each.flops] == [("attention", 1)]
    assert timing.tokens_per_second is None
