import operator
from dataclasses import replace

import numpy as np
import pytest

from oxfuse import errors
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.kernel import KernelBuilder, launch
from oxfuse.kernel.ssa import Storage, Variable
from oxfuse.kernel.verify import verify

TEXT = r"""kernel "a\"\nb", 8 lanes
  %0: float32 = global "x\n*/"
  %1: int64 = scalar "n"
  %2: float32 = local 8
  %3: int64 = lane
  %4: int64 = constant 8
  %5: int64 = range %3 %1 %4
    %6: float32 = load %0 %5
    %7: float32 = constant 0.1
    %8: float32 = multiply %6 %7
    store %0 %5 %8
  %9: int64 = reduce max %3
  barrier"""


@pytest.fixture
def kernel():
    k = KernelBuilder('a"\nb', lanes=8)
    x, n = k.buffer("x\n*/"), k.scalar("n")
    k.local(8)
    with k.range(k.lane, n, k.lanes) as i:
        x[i] *= 0.1
    k.reduce("max", k.lane)
    k.barrier()
    return k.finish()


def test_the_text_has_a_line_for_each_instruction_and_quotes_names(kernel):
    assert str(kernel) == TEXT


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "mod",
        "lshift",
        "rshift",
        "and_",
        "or_",
        "xor",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ],
)
def test_an_operator_takes_a_number_on_either_side(name):
    apply, x = getattr(operator, name), np.arange(1, 6, dtype=np.int32)
    k = KernelBuilder(lanes=5)
    own, out = k.buffer("x", "int32")[k.lane], k.buffer("out", "int32")
    for i, result in enumerate([apply(own, 3), apply(3, own), apply(np.int32(3), abs(-own)), ~own]):
        out[i * 5 + k.lane] = result.astype("int32")
    found = np.zeros((4, 5), np.int32)
    launch(k.finish(), x, found)
    assert np.array_equal(found, [apply(x, 3), apply(3, x), apply(3, x), ~x])


def test_the_two_zeros_are_two_constants():
    k = KernelBuilder()
    out = k.buffer("out")
    out[0], out[1] = 0.0, -0.0
    found = np.ones(2, np.float32)
    launch(k.finish(), found)
    assert np.signbit(found).tolist() == [False, True]


@pytest.mark.parametrize(
    ("mistake", "error", "problem"),
    [
        (lambda k, x: x[0] + k.lane, errors.TypeRule, "add: operand types differ: float32 and int64"),
        (lambda k, x: k.lane * 0.5, errors.TypeRule, "0.5 is not a value of type int64"),
        (lambda k, x: k.constant(300, "uint8"), errors.TypeRule, "300 is not a value of type uint8"),
        (lambda k, x: k.lane + "1", errors.TypeRule, "not '1'"),
        (lambda k, x: x[x[0]], errors.TypeRule, "load cannot take"),
        (lambda k, x: x.__setitem__(0, k.lane), errors.TypeRule, "store cannot take"),
        (lambda k, x: k.apply("exp", x), errors.TypeRule, "cannot be a global variable"),
        (lambda k, x: k.apply("where", True, 1), errors.TypeRule, "cannot take 2 operands"),
        (lambda k, x: k.when(k.lane).__enter__(), errors.TypeRule, "if cannot take"),
        (lambda k, x: bool(k.lane < 1), errors.TypeRule, "`when` and `range`"),
        (lambda k, x: range(k.lane), errors.TypeRule, "`when` and `range`"),
        (lambda k, x: k.buffer("s", str), errors.TypeRule, "strings"),
        (lambda k, x: k.apply("matmul", 1, 1), errors.InvalidAttribute, "not an elementwise primitive"),
        (lambda k, x: k.apply("cast", 1), errors.InvalidAttribute, "needs a dtype"),
        (lambda k, x: k.reduce("argmax", 1), errors.InvalidAttribute, "not 'argmax'"),
        (lambda k, x: k.local(0), errors.InvalidAttribute, "at least 1"),
        (lambda k, x: KernelBuilder(lanes=1.5), errors.InvalidAttribute, "lanes"),
        (lambda k, x: k.scalar("x"), errors.DuplicateName, "`x`"),
        (lambda k, x: x[KernelBuilder().lane], errors.ForeignValue, "another kernel"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(mistake, error, problem):
    k = KernelBuilder()
    with pytest.raises(error, match=problem):
        mistake(k, k.buffer("x"))


def test_a_value_ends_with_its_block():
    k = KernelBuilder()
    with k.range(3) as i:
        lane = k.lane
        with pytest.raises(errors.VerifierFailure, match="inside"):
            k.finish()
    for ended in (i, lane):
        with pytest.raises(errors.ForeignValue, match="accumulator"):
            ended + 1
    assert "lane" in str(k.finish()) and (k.lane + 1).dtype == np.int64


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda body: body[1:], "not defined"),
        (lambda body: (*body, body[2].body[-1]), "not defined"),
        (lambda body: (*body, body[0]), "second time"),
        (lambda body: (replace(body[0], result=Variable(Storage.SCALAR, FLOAT64)),), "type"),
        (lambda body: (replace(body[0], op="jump"),), "jump cannot take"),
        (lambda body: (replace(body[-1], body=body[:1]),), "cannot have a body"),
    ],
)
def test_the_verifier_finds_damage(kernel, damage, problem):
    with pytest.raises(errors.VerifierFailure, match=problem):
        verify(replace(kernel, body=damage(kernel.body)))
