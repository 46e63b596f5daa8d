"""The type rules of the instructions. Building and verifying run the same ones."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from oxfuse.errors import InvalidAttribute, TypeRule, VerifierFailure
from oxfuse.graph.dtypes import BOOL, INT64, INTEGERS, DType
from oxfuse.graph.model import Value
from oxfuse.graph.primitives import infer
from oxfuse.kernel.ssa import Instruction, Kernel, Storage, Variable
from oxfuse.numerics.tables import ELEMENTWISE

Type: TypeAlias = tuple[Storage, DType]

CONVERSIONS = ("cast", "bitcast")
_ACROSS_LANES = {
    "reduce": ("sum", "mean", "prod", "max", "min"),
    "scan": ("cumulative_sum", "cumulative_prod"),
}
_WITH_BODY = ("range", "if")
_BUFFERS = (Storage.GLOBAL, Storage.LOCAL)


def result_type(op: str, operands: Sequence[Variable], attribute: Any = None) -> Type | None:
    """What an instruction gives, if anything."""
    holders = {
        "load": _BUFFERS,
        "store": _BUFFERS,
        "get": [Storage.ACCUMULATOR],
        "set": [Storage.ACCUMULATOR],
    }
    for i, x in enumerate(operands):
        if x.storage not in (holders[op] if i == 0 and op in holders else [Storage.SCALAR]):
            raise TypeRule(f"operand {i} of {op} cannot be a {x.storage.value} variable")
    dtype = _result_dtype(op, [x.dtype for x in operands], attribute)
    return None if dtype is None else (Storage.ACCUMULATOR if op == "accumulator" else Storage.SCALAR, dtype)


def _result_dtype(op: str, dtypes: list[DType], attribute: Any) -> DType | None:
    if op in ELEMENTWISE:
        return primitive_dtype(op, dtypes, {"dtype": attribute} if op in CONVERSIONS else {})
    match op, dtypes:
        case "constant", [] if isinstance(attribute, np.generic):
            return attribute.dtype
        case "lane" | "group" | "groups", []:
            return INT64
        case "load", [element, index, *mask] if index in INTEGERS and mask in ([], [BOOL]):
            return element
        case "store", [element, index, x] if index in INTEGERS and x == element:
            return None
        case "accumulator" | "get", [x]:
            return x
        case "set", [held, x] if x == held:
            return None
        case "range", [start, stop, step] if start == stop == step == INT64:
            return INT64
        case "if", [condition] if condition == BOOL:
            return None
        case "barrier", []:
            return None
        case "reduce" | "scan", [_]:
            if attribute not in _ACROSS_LANES[op]:
                raise InvalidAttribute(f"{op} takes one of {', '.join(_ACROSS_LANES[op])}, not {attribute!r}")
            return primitive_dtype(attribute, dtypes, {"axes": (0,)} if op == "reduce" else {"axis": 0})
        case "shuffle", [x, lane] if lane in INTEGERS:
            return x
    raise TypeRule(f"{op} cannot take operands of the types ({', '.join(map(str, dtypes))})")


def primitive_dtype(op: str, dtypes: Sequence[DType], attributes: dict[str, Any]) -> DType:
    try:
        return infer(op, [Value(dtype, (1,)) for dtype in dtypes], attributes, lambda *_: None)[0][0]
    except TypeRule as error:
        raise TypeRule(f"{op}: {error.message}") from None
    except TypeError:
        raise TypeRule(f"{op} cannot take {len(dtypes)} operands") from None


def verify(kernel: Kernel) -> None:
    """Each variable is defined once, is used only later in that body, and has its rule's type."""
    declared = {*kernel.parameters, *kernel.extents, *kernel.locals}
    _verify_body(kernel.body, set(declared), declared)


def _verify_body(body: Sequence[Instruction], visible: set[Variable], defined: set[Variable]) -> None:
    for instruction in body:
        op, result = instruction.op, instruction.result
        if not visible.issuperset(instruction.operands):
            raise VerifierFailure(f"{op} uses a variable that is not defined at that point")
        try:
            wanted = result_type(op, instruction.operands, instruction.attribute)
        except (TypeRule, InvalidAttribute) as error:
            raise VerifierFailure(error.message) from None
        if wanted != (result and (result.storage, result.dtype)):
            raise VerifierFailure(f"the result of {op} does not have the type that its rule gives")
        if result in defined:
            raise VerifierFailure(f"{op} defines a variable for the second time")
        results = {result} if result else set()
        defined |= results
        if op in _WITH_BODY:
            _verify_body(instruction.body, visible | results, defined)
        elif instruction.body:
            raise VerifierFailure(f"{op} cannot have a body")
        else:
            visible |= results
