"""From a damaged ONNX model to its run. The originals are ONNX's node tests and our own cases."""

import copy
import math
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import oxfuse as ox
from oxfuse.formats.tensors import flattened
from oxfuse.testing import targets

LIMITS = ox.Limits(max_values=5000, max_elements=2**18, max_macs=2**22)
INTEGERS = [
    *range(-3, 6),
    0,
    1,
    -1,
    7,
    33,
    1000,
    2**20,
    2**31 - 1,
    -(2**31),
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 1e-30, 1e9, -1e9, 3e38, math.inf, -math.inf, math.nan]
DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "uint64", "uint8", "int4", "bool"]


@pytest.fixture(scope="module")
def originals():
    """Models with their feeds, in a list for each operator, so that none is drawn much more often."""
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if "expanded" not in case.name]
    groups = defaultdict(list)
    for case in cases:
        given = [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in case.data_sets[0][0]
        ]
        feeds = dict(zip((info.name for info in case.model.graph.input), given))
        groups[case.model.graph.node[-1].op_type].append((case.model, feeds))
    for path in Path(__file__).parents[1].glob("cases/*/*.onnxtxt"):
        with np.load(path.with_suffix(".npz")) as arrays:
            feeds = {name: arrays[name] for name in arrays if not name.startswith("expected_")}
        groups[path.stem].append((onnx.parser.parse_model(path.read_text("utf-8")), feeds))
    return [groups[name] for name in sorted(groups)]


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(inner)


def change_field(draw, model, feeds, kinds=object):
    """Any field of any message gets another value, or loses or repeats an item."""
    messages = list(messages_in(model))
    if not (choices := [(m, *pair) for m in messages if isinstance(m, kinds) for pair in m.ListFields()]):
        return
    message, field, value = draw.choice(choices)
    texts = [text for m in messages for _, text in m.ListFields() if isinstance(text, str)]
    small = [n for n in INTEGERS if abs(n) < 2**31]
    others = {
        field.TYPE_INT64: INTEGERS,
        field.TYPE_INT32: [*small, *range(25)],
        field.TYPE_ENUM: [*field.enum_type.values_by_number] if field.enum_type else [],
        field.TYPE_FLOAT: FLOATS,
        field.TYPE_STRING: ["", *texts],
        field.TYPE_BYTES: [b"", b"(", b"\xff", b"\x02" * 4, b"\xff" * 8],
    }.get(field.type)
    if not hasattr(value, "extend"):
        setattr(message, field.name, draw.choice(others)) if others else message.ClearField(field.name)
    elif others and draw.random() < 0.6:
        value[draw.randrange(len(value))] = draw.choice(others)
    elif draw.random() < 0.5:
        del value[draw.randrange(len(value))]
    else:
        value.append(copy.copy(draw.choice(value)))


def change_node(draw, model, feeds):
    change_field(draw, model, feeds, onnx.NodeProto)


def set_attribute(draw, model, feeds):
    """One that the operator has, mostly with the right type."""
    node = draw.choice([m for m in messages_in(model) if isinstance(m, onnx.NodeProto)] or [onnx.NodeProto()])
    attributes = {each.name: each for each in node.attribute}
    if onnx.defs.has(node.op_type, node.domain):
        for name, described in sorted(onnx.defs.get_schema(node.op_type, node.domain).attributes.items()):
            attributes.setdefault(name, onnx.AttributeProto(name=name, type=int(described.type)))
    if attributes:
        attribute = attributes.pop(draw.choice(list(attributes)))
        if draw.random() < 0.1:
            attribute.type = draw.choice((attribute.INT, attribute.INTS, attribute.FLOAT, attribute.STRING))
        attribute.i, attribute.f = draw.choice(INTEGERS), draw.choice(FLOATS)
        for items, others in (attribute.ints, INTEGERS), (attribute.floats, FLOATS):
            items.extend([1] * draw.choice((1, 2, 2, 4)) * (not items))
            items[draw.randrange(len(items))] = draw.choice(others)
        if attribute.name not in [each.name for each in node.attribute]:
            node.attribute.append(attribute)


def change_opset(draw, model, feeds):
    for entry in model.opset_import:
        entry.version = draw.randint(1, max(entry.version, 1))


def arrays_in(feeds):
    return [(name, x) for name, x in feeds.items() if isinstance(x, np.ndarray) and x.dtype.kind not in "OU"]


def change_element(draw, model, feeds):
    if choices := [(name, x) for name, x in arrays_in(feeds) if x.size]:
        name, x = draw.choice([pair for pair in choices if pair[1].dtype.kind == "i"] * 3 + choices)
        feeds[name] = x = x.copy()
        x.flat[draw.randrange(x.size)] = np.array(
            draw.choice(INTEGERS if x.dtype.kind in "iu" else FLOATS)
        ).astype(x.dtype)


def change_type(draw, model, feeds):
    """Feeds that were alike get another size, rank or element type, and are declared so."""
    if not arrays_in(feeds):
        return
    name, x = draw.choice(arrays_in(feeds))
    at, size = draw.randrange(x.ndim + 1), [draw.choice((0, 0, 1, 1, 2, 3, 9))]
    shape = draw.choice([x.shape, [*x.shape[:at], *draw.choice((size, size, [])), *x.shape[at + 1 :]]])
    dtype = np.dtype(draw.choice(DTYPES)) if shape == x.shape else x.dtype
    alike = [key for key, y in arrays_in(feeds) if (y.shape, y.dtype) == (x.shape, x.dtype)]
    for key in draw.choice((alike, [name])):
        feeds[key] = np.resize(feeds[key], shape).astype("float64").astype(dtype)
        for info in model.graph.input:
            if info.name == key:
                info.type.CopyFrom(
                    helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
                )


def vary_inputs(draw, model, feeds):
    """Some become constants, and some get symbolic sizes."""
    arrays = dict(arrays_in(feeds))
    for info in model.graph.input:
        if info.name in arrays and draw.random() < 0.4:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            del arrays[info.name]
        elif draw.random() < 0.3:
            for dim in info.type.tensor_type.shape.dim:
                dim.dim_param = "?"


CHANGES = [change_field, change_node, change_opset, *[set_attribute, change_element, change_type] * 3]


def mutant(draw, originals):
    model, feeds = draw.choice(draw.choice(originals))
    model, feeds = copy.copy(model), dict(feeds)
    with np.errstate(all="ignore"):
        for change in draw.choices(CHANGES, k=draw.choice((1, 1, 2, 3))):
            change(draw, model, feeds)
    vary_inputs(draw, model, feeds)
    return model, feeds


def run(draw, model, feeds):
    """Where both backends take it, they agree."""
    compiled = draw.choice(targets("cpu")).compile(model, limits=LIMITS, threads=2)
    if b"Loop" in (model if isinstance(model, bytes) else model.SerializeToString()):
        return False  # It has the right never to end.
    found = compiled.run(feeds)
    wanted = ox.compile(model, "reference", limits=LIMITS, optimize=False).run(feeds)
    assert bits(found) == bits(wanted)
    return True


def bits(outputs):
    return [(x.dtype, x.shape, ox.digest(x)) for _, x in flattened(zip(outputs.names, outputs))]


@pytest.mark.slow
def test_a_changed_model_runs_or_is_refused(fuzz, originals):
    fuzz(lambda draw: run(draw, *mutant(draw, originals)), min_share=0.3)


def test_a_damaged_file_runs_or_is_refused(fuzz, originals, damaged):
    def attempt(draw):
        model, feeds = mutant(draw, originals)
        return run(draw, damaged(draw, model.SerializeToString()), feeds)

    fuzz(attempt, min_share=0.06)
