"""Attention in all its spellings."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule

GQA, MHA = "com.microsoft.GroupQueryAttention", "com.microsoft.MultiHeadAttention"


def test_attention_agrees_with_onnxruntime(node, varied):
    groups, past = varied.one_of(1, 2, 4), varied.one_of(0, 3)
    mask = varied.one_of(None, varied(2, 4, 5, 5 + past), varied(5, 5 + past) > -1, varied(2, 1, 5, 5 + past))
    cache = [varied(2, groups, past, 8), varied(2, groups, past, 6)] if past else []
    node(
        "Attention",
        [varied(2, 5, 32), varied(2, 5, groups * 8), varied(2, 5, groups * 6), mask, *cache],
        outputs=3 if past else 1,
        q_num_heads=4,
        kv_num_heads=groups,
        is_causal=varied.maybe(1),
        scale=varied.maybe(0.2),
        softcap=varied.maybe(1.5),
    ).check_against_onnxruntime()


def test_flex_attention_without_modifiers_is_attention(node, draw):
    inputs = [draw(2, 4, 3, 8), draw(2, 2, 5, 8), draw(2, 2, 5, 6)]
    plain, flex = (node(op, inputs).run()[0] for op in ("Attention", "ai.onnx.preview.FlexAttention"))
    assert ox.digest(flex) == ox.digest(plain)


def padding_mask(draw, queries, keys):
    ends, starts = draw.integers(2, keys + 1, 2), draw.integers(0, 2, 2)
    flags = np.arange(keys) < ends[:, None]
    forms = ends, np.concatenate([ends, starts]), flags, flags[:, None] & (draw(2, queries, keys) > -1)
    return draw.one_of(None, *(form.astype(np.int32) for form in forms))


def test_attention_with_its_projection_agrees_with_onnxruntime(node, varied):
    past = varied.one_of(0, 3)
    widths = [12, 12, 12 if past else 18]
    inputs = [varied(2, 5, 7), varied(7, sum(widths)), varied(sum(widths)), padding_mask(varied, 5, 5 + past)]
    node(
        "com.microsoft.Attention",
        [
            *inputs,
            varied(2, 2, 3, past, 4) if past else None,
            None if past else varied.maybe(varied(1, 3, 5, 5)),
        ],
        outputs=2 if past else 1,
        num_heads=3,
        qkv_hidden_sizes=None if past else widths,
        unidirectional=varied.maybe(1),
        scale=varied.maybe(0.3),
        mask_filter_value=varied.maybe(-3.0),
    ).check_against_onnxruntime()


def test_multi_head_attention_agrees_with_onnxruntime(node, varied):
    queries, past = varied.one_of(1, 5), varied.one_of(0, 3)
    keys = queries if past else varied.one_of(5, 7)
    mask = padding_mask(varied, queries, keys + past)
    inputs = [varied(2, queries, 12), varied(2, keys, 12), varied(2, keys, 12), varied.maybe(varied(36))]
    inputs += [None if mask is None or mask.shape == (4,) else mask]
    inputs += [varied.maybe(varied(2, 1, queries, keys + past))]
    inputs += [varied(2, 3, past, 4), varied(2, 3, past, 4)] if past else []
    node(
        MHA, inputs, 3 if past else 1, num_heads=3, unidirectional=varied.maybe(1), scale=varied.maybe(0.3)
    ).check_against_onnxruntime()


def test_cached_keys_of_cross_attention_take_no_bias(node, draw):
    inputs = [draw(2, 5, 12), draw(2, 3, 7, 4), draw(2, 3, 7, 4), draw(36)]
    node(MHA, inputs, num_heads=3).check_against_onnxruntime()


def test_packed_operands_are_the_separate_ones(node, draw):
    packed = draw(2, 5, 3, 3, 4)
    q, k, v = (packed[:, :, :, i].reshape(2, 5, 12) for i in range(3))
    forms = [q, k, v], [packed], [q, packed[:, :, :, 1:]]
    assert len({ox.digest(node(MHA, inputs, num_heads=3).run()[0]) for inputs in forms}) == 1


@pytest.mark.parametrize("stage", ["prompt", "chunk", "token"])
def test_group_query_attention_agrees_with_onnxruntime(node, varied, stage):
    queries, lengths = {"prompt": (5, [5, 5]), "chunk": (3, [7]), "token": (1, [7, 4])}[stage]
    batch, total, rotary = len(lengths), max(lengths), varied.maybe(1)
    held = varied.one_of(total - queries, 12)
    parts = [varied(batch, queries, count * 32) for count in (4, 2, 2)]
    inputs = varied.one_of(parts, [np.concatenate(parts, -1), None, None])
    used = np.arange(held)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - queries
    inputs += [varied(batch, 2, held, 32) * used, varied(batch, 2, held, 32) * used]
    inputs += [np.int32(lengths) - 1, np.int32(total)]
    pairs = varied.one_of(8, 16)
    positions = varied.maybe(varied.integers(0, 16, (batch, queries), np.int64))
    inputs += [varied(16, pairs), varied(16, pairs), positions] if rotary else [None] * 3
    inputs += [varied.maybe(varied(batch, 4, queries, total)), varied.maybe(varied(4))]
    node(
        GQA,
        inputs,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=rotary,
        rotary_interleaved=varied.maybe(1),
        local_window_size=varied.maybe(3),
        smooth_softmax=varied.maybe(1),
        softcap=varied.maybe(1.5),
        scale=varied.maybe(0.1),
    ).check_against_onnxruntime()


@pytest.mark.parametrize("queries", [1, 5])
def test_a_layer_without_keys_reads_the_cache_of_another(node, draw, queries):
    inputs = [draw(1, queries, 32), *draw(2, 1, 0, 16), *draw(2, 1, 1, 5, 16), np.int32([4]), np.int32(5)]
    node(
        GQA, [*inputs, *draw(2, 9, 8)], 3, num_heads=2, kv_num_heads=1, do_rotary=1
    ).check_against_onnxruntime()


def test_a_sliding_cache_gives_the_bits_of_a_whole_one(node, draw):
    qkv, bias, tables = draw(3, 1, 16, 16), draw(1, 1, 16, 16), draw(2, 16, 8)

    def step(start, end, cache, **settings):
        inputs = [*qkv[:, :, start:end], *cache, np.int32([end - 1]), np.int32(end), *tables]
        inputs += [None, bias[..., start:end, :end]]
        return node(GQA, inputs, 3, num_heads=1, kv_num_heads=1, local_window_size=3, do_rotary=1, **settings)

    whole, keys, _ = step(0, 16, [None, None]).run()
    cache = np.zeros((2, 1, 1, 5, 16), np.float32)
    for start, end, held in (0, 2, 2), (2, 5, 5), (5, 6, 3), (6, 7, 4), (7, 16, 4):
        y, *cache = step(start, end, cache, sliding_window_cache=1).run()
        assert ox.digest(y) == ox.digest(whole[:, start:end])
        np.testing.assert_array_equal(cache[0][:, :, :held], keys[:, :, end - held : end])


@pytest.mark.parametrize("shape", [(), (36,)])
def test_quantized_attention_agrees_with_onnxruntime(node, draw, shape):
    inputs = [np.uint8(draw(2, 5, 7) * 90 + 128), np.int8(draw(7, 36) * 45), draw(36), np.float32(0.01)]
    inputs += [np.float32(abs(draw(*shape)) / 45), np.int32([5, 3]), np.uint8(120), np.ones(shape, np.int8)]
    node("com.microsoft.QAttention", inputs, num_heads=3).check_against_onnxruntime()


def test_rotary_embeddings_agree_with_onnxruntime(node, varied):
    x, pairs = varied.one_of(varied(2, 5, 24), varied(2, 3, 5, 8)), varied.one_of(2, 4)
    tables, positions = [varied(9, pairs), varied(9, pairs)], varied.integers(0, 9, (2, 5), np.int64)
    settings = {"interleaved": varied.maybe(1), "num_heads": 3, "rotary_embedding_dim": 2 * pairs}
    node("RotaryEmbedding", [x, *tables, positions], **settings).check_against_onnxruntime()
    inputs = [x, varied.one_of(positions, np.int64([3])), *tables]
    settings = varied.one_of(settings, {}) if pairs == 4 else settings
    node("com.microsoft.RotaryEmbedding", inputs, **settings).check_against_onnxruntime()


@pytest.fixture(params=["Attention", MHA, GQA])
def causal(request, node):
    """Causal attention with two heads, of the rows' first `real` positions, after a cache."""

    def run(q, k, v, cache=(None, None), real=None):
        total = q.shape[1] + (0 if cache[0] is None else cache[0].shape[2])
        lengths = np.full(len(q), real or total, np.int32)
        if request.param == "Attention":
            inputs = [np.arange(total) < lengths[:, None, None, None], *cache]
            settings = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1}
        elif request.param == MHA:
            inputs, settings = [None, lengths, None, *cache], {"num_heads": 2, "unidirectional": 1}
        else:
            table = np.arange(400, dtype=np.float32).reshape(100, 4) / 400
            inputs = [*cache, lengths - 1, np.int32(total), table, 1 - table]
            settings = {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 35}
        return node(request.param, [q, k, v, *inputs], outputs=3, **settings).run()

    return run


def test_decoding_equals_prefill(causal, draw):
    qkv = draw(3, 2, 40, 16)
    whole, *_ = causal(*qkv)
    _, *cache = causal(*qkv[:, :, :38])
    for i in (38, 39):
        token, *cache = causal(*qkv[:, :, i : i + 1], cache)
        assert ox.digest(token) == ox.digest(whole[:, i : i + 1])


def test_padding_and_other_rows_change_no_bit(causal, draw):
    qkv = draw(3, 2, 70, 16)
    alone, padded = causal(*qkv[:, :1, :21])[0], causal(*qkv, real=21)[0]
    assert ox.digest(alone) == ox.digest(padded[:1, :21])


def test_the_unused_part_of_a_cache_is_never_read(node, draw):
    qkv, cache = draw(3, 1, 1, 8), draw(1, 1, 3, 8)
    buffer = np.concatenate([cache, np.full((1, 1, 5, 8), np.nan, np.float32)], axis=2)
    grown, kept = (
        node(GQA, [*qkv, past, past, np.int32([3]), np.int32(4)], 3, num_heads=1, kv_num_heads=1).run()
        for past in (cache, buffer)
    )
    assert ox.digest(grown[0]) == ox.digest(kept[0])
    assert (grown[1].shape[2], kept[1].shape[2]) == (4, 8)


def test_grouped_and_masked_attention_is_one_step(parse):
    model = parse(
        """(float[b, s, 64] q, float[b, t, 32] k, float[b, t, 32] v, bool[b, 1, s, t] mask)
        => (float[b, s, 64] y)
        { y = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1, softcap = 9.0>(q, k, v, mask) }""",
        opset=23,
    )
    assert [
        line.count("matmul") for line in str(ox.compile(model).plan).splitlines() if "matmul" in line
    ] == [2]


@pytest.mark.parametrize(
    ("op", "settings", "error", "words"),
    [
        ("Attention", {}, InvalidAttribute, "number of heads"),
        ("Attention", {"q_num_heads": 5, "kv_num_heads": 5}, ShapeRule, "among 5 heads"),
        ("Attention", {"q_num_heads": 2, "kv_num_heads": 3}, ShapeRule, "the key must have the shape"),
        ("Attention", {"qk_matmul_output_mode": 4}, InvalidAttribute, "qk_matmul_output_mode"),
        (GQA, {"num_heads": 2, "kv_num_heads": 2}, InvalidAttribute, "seqlens_k"),
    ],
)
def test_bad_settings_are_named(node, draw, op, settings, error, words):
    with pytest.raises(error, match=words):
        node(op, list(draw(3, 1, 2, 12)), **settings).run()


@pytest.mark.parametrize("last", [-1, 3, 9])
def test_a_length_that_the_cache_cannot_have_is_an_error(node, draw, last):
    inputs = [*draw(3, 1, 1, 8), *draw(2, 1, 1, 2, 8), np.int32([last]), np.int32(4)]
    with pytest.raises(IndexOutOfRange):
        node(GQA, inputs, num_heads=1, kv_num_heads=1).run()


@pytest.mark.parametrize("tokens", [1, 2])
@pytest.mark.parametrize("filled", [0, 3])
@pytest.mark.parametrize("beams", [False, True])
def test_a_preallocated_cache_agrees_with_onnxruntime(node, draw, tokens, filled, beams):
    mask = np.int32(np.arange(filled + tokens) != [[1], [2], [9], [9]])
    sources = draw.integers(0, 2, (2, 2, 6), np.int32) if beams else None
    inputs = [*draw(3, 4, tokens, 4), draw(12), mask, None, *draw(2, 4, 2, 6, 2), np.int32([filled]), sources]
    node(MHA, inputs, 3, num_heads=2, unidirectional=1).check_against_onnxruntime()


def test_a_preallocated_cache_has_the_bits_of_one_that_grows(node, draw):
    inputs, past = [draw(2, 2, 4), draw(4, 12), draw(12), None], draw(2, 2, 2, 6, 2)
    op, settings = "com.microsoft.Attention", {"num_heads": 2, "unidirectional": 1}
    y, grown = node(op, [*inputs, past[:, :, :, :3]], 2, **settings).run()
    past[:, :, :, 3:] = np.nan
    found = node(op, [*inputs, past, None, np.int32(3)], 2, past_present_share_buffer=1, **settings).run()
    past[:, :, :, :5] = grown
    assert list(map(ox.digest, found)) == [ox.digest(y), ox.digest(past)]


def test_a_full_cache_is_an_error(node, draw):
    inputs = [*draw(3, 1, 1, 4), None, None, None, *draw(2, 1, 2, 6, 2), np.int32([6])]
    with pytest.raises(ShapeRule, match="no room"):
        node(MHA, inputs, num_heads=2).run()


def test_a_mask_of_lengths_may_be_followed_by_offsets(node, draw):
    mask = np.int32([2, 3, 0, 3, 6, 0, 3, 6])
    node(MHA, [*draw(3, 2, 3, 4), None, mask], num_heads=2).check_against_onnxruntime()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("quant_type", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("earlier", "tokens"), [(0, 3), (2, 1)])
def test_a_quantized_cache_agrees_with_onnxruntime(node, draw, bits, quant_type, earlier, tokens):
    past = draw.integers(0, 256, (2, 2, 2, earlier, bits), np.uint8).view(np.int8 if bits == 8 else np.uint8)
    scales = (abs(draw(2, *([1] if quant_type == "PER_TENSOR" else [1, 2, 1, 8]))) + 0.5) / 2 ** (bits - 1)
    total = np.int32(earlier + tokens)
    inputs = [draw(2, tokens, 32), *draw(2, 2, tokens, 16), *past, np.int32([total - 1] * 2), total]
    settings = {"k_quant_type": quant_type, "v_quant_type": quant_type, "kv_cache_bit_width": bits}
    inputs += [*[None] * 5, *scales]
    node(GQA, inputs, 3, num_heads=4, kv_num_heads=2, **settings).check_against_onnxruntime()


@pytest.mark.parametrize(("scale", "bits"), [(None, 8), (np.float32([1]), 3)])
def test_a_quantized_cache_needs_a_scale_and_a_width(node, draw, scale, bits):
    inputs = [*draw(3, 1, 1, 8), None, None, np.int32([0]), np.int32(1), *[None] * 5, scale]
    with pytest.raises(InvalidAttribute, match="k_quant_type needs k_scale"):
        node(
            GQA, inputs, num_heads=1, kv_num_heads=1, k_quant_type="PER_TENSOR", kv_cache_bit_width=bits
        ).run()


def test_a_negative_scale_is_a_positive_one_on_negated_queries(run, floats):
    q, k, v = (floats(1, 2, 3, 4) for _ in range(3))
    (found,) = run("Attention", q, k, v, scale=-0.3, opset=23)
    np.testing.assert_array_equal(found, run("Attention", -q, k, v, scale=0.3, opset=23)[0])
    assert np.isfinite(found).all()
