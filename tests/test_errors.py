import pickle
import re
from pathlib import Path

import pytest

import oxfuse as ox
from oxfuse import errors

# Scripts match on these, so a line here never changes.
CODES = {
    "FormatVersion": "E001",
    "DuplicateName": "E002",
    "UnknownReference": "E003",
    "UnknownOutput": "E004",
    "Cycle": "E005",
    "WrongArity": "E006",
    "UnsupportedOperator": "E007",
    "DataLength": "E008",
    "InvalidShape": "E009",
    "GraphLimit": "E010",
    "NoOutputs": "E011",
    "NonFiniteNumber": "E012",
    "InputCount": "E013",
    "InputShape": "E014",
    "VerifierFailure": "E015",
    "TensorLimit": "E016",
    "ShapeRule": "E017",
    "MissingAttribute": "E018",
    "UnexpectedAttribute": "E019",
    "InvalidAttribute": "E020",
    "BackendError": "E021",
    "InvalidBox": "E022",
    "InvalidGraphFile": "E100",
    "FileError": "E101",
    "InvalidTensorFile": "E102",
    "InputsNeeded": "E103",
    "MissingInput": "E104",
    "ExtraInput": "E105",
    "UnknownPass": "E106",
    "WorkLimit": "E109",
    "OutputsDiffer": "E110",
    "NotComparable": "E111",
    "InvalidManifest": "E112",
    "NotPicklable": "E113",
    "NotConforming": "E114",
    "OutputMismatch": "E115",
    "NotChecked": "E116",
    "ForeignValue": "E201",
    "TypeRule": "E202",
    "InputType": "E203",
    "IndexOutOfRange": "E204",
    "OutOfMemory": "E205",
    "InvalidModel": "E300",
    "UnsupportedModel": "E301",
    "InvalidPrompt": "E302",
    "DivergentLanes": "E401",
    "DataRace": "E402",
    "UninitializedRead": "E403",
}


def test_every_error_has_its_own_lasting_code():
    classes = [each for each in vars(errors).values() if isinstance(each, type)]
    found = {each.__name__: each.code for each in classes if issubclass(each, ox.OxfuseError)}
    assert found == CODES | {"OxfuseError": "E000", "LimitExceeded": "E000"}
    assert len(set(CODES.values())) == len(CODES)


def test_the_manual_lists_every_code():
    page = (Path(__file__).parent.parent / "docs/errors.md").read_text("utf-8")
    assert {name: code for code, name in re.findall(r"^\| (E\d+) \| `(\w+)`", page, re.MULTILINE)} == CODES


@pytest.mark.parametrize("name", CODES)
def test_an_error_keeps_its_text_and_facts_across_processes(name):
    error = getattr(errors, name)("it's {wrong}", found=3)
    error.node, error.operator = "y", "Add"
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.found) == (type(error), "node `y`: Add: it's {wrong}", 3)


def test_an_error_while_building_names_the_node_and_its_operator(builder):
    with pytest.raises(errors.ShapeRule) as caught:
        builder.node("y", "MatMul", [builder.input("a", [2, 3]), builder.input("b", [4, 5])])
    assert (caught.value.node, caught.value.operator) == ("y", "MatMul")
    assert str(caught.value) == "node `y`: MatMul: inner dimensions differ: [2, 3] x [4, 5]"


def test_an_error_while_running_names_the_node(builder):
    row = builder.node("row", "Gather", [builder.constant("table", [1, 2]), builder.input("i", [], "int64")])
    with pytest.raises(errors.IndexOutOfRange) as caught:
        ox.compile(builder.finish([row]), "reference").run([2])
    assert (caught.value.node, caught.value.index, caught.value.size) == ("row", 2, 2)
