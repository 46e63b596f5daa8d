"""The declared inputs and outputs of a model, as Specs."""

from collections.abc import Callable

from oxfuse.errors import InvalidModel
from oxfuse.graph.boxes import BoxSpec
from oxfuse.graph.dtypes import FLOAT32, Data, DType, frozen
from oxfuse.graph.spec import Spec
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.messages import TensorType, TypeProto, ValueInfoProto

# Each kind of container, and its field for the type of what it holds.
_CONTAINERS = {"sequence_type": "elem_type", "optional_type": "elem_type", "map_type": "value_type"}


class FoldedSpec(Spec):
    """An input whose default is compiled into the plan, and read again only if someone asks for it."""

    _read: Callable[[], Data]
    _default: Data

    def __init__(self, spec: Spec, read: Callable[[], Data]) -> None:
        vars(self).update(shape=spec.shape, dtype=spec.dtype, name=spec.name, _read=read)

    @property
    def default(self) -> Data:
        if "_default" not in vars(self):
            vars(self)["_default"] = frozen(self._read())
        return self._default

    @property
    def required(self) -> bool:
        return False


def _unwrapped(declared: TypeProto) -> tuple[tuple[str, ...], TensorType]:
    containers = []
    while (kind := declared.kind) in _CONTAINERS:
        containers.append(kind.removesuffix("_type"))
        declared = getattr(getattr(declared, kind), _CONTAINERS[kind])
    return tuple(containers), declared.tensor_type


def _shape(tensor: TensorType, name: str, separate: bool) -> list[int | str]:
    """Two unknown sizes need not be equal, so only a plain name is a symbol that others can share."""
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.size is not None:
            shape.append(dim.size)
        else:
            shared = not separate and dim.dim_param.isidentifier()
            shape.append(dim.dim_param if shared else f"{name}[{axis}]")
    return shape


def input_spec(info: ValueInfoProto, separate: bool, rank: int | None = None) -> Spec:
    """With `separate`, no two sizes share a symbol. `rank` serves where none is declared."""
    name = info.name
    containers, tensor = _unwrapped(info.type)
    if not tensor.elem_type:
        raise InvalidModel(f"the input `{name}` declares no element type")
    dtype, shape = element_type(tensor.elem_type), _shape(tensor, name, separate)
    if containers or (rank is None and not tensor.has("shape")):
        return BoxSpec(shape, dtype, name, containers)
    return Spec(shape or [f"{name}[{axis}]" for axis in range(rank or 0)], dtype, name)


def boxed_output_spec(info: ValueInfoProto) -> BoxSpec:
    """What the model says of an output whose type is not known until it runs."""
    containers, tensor = _unwrapped(info.type)
    dtype, _ = declared_tensor(info)
    return BoxSpec(_shape(tensor, info.name, separate=False), dtype, info.name, containers)


def declared_tensor(info: ValueInfoProto) -> tuple[DType, tuple[int, ...]]:
    """The declared type, or else float32, and the declared shape with 0 for each unknown size."""
    _, tensor = _unwrapped(info.type)
    dtype = element_type(tensor.elem_type) if tensor.elem_type else FLOAT32
    return dtype, tuple(dim.size or 0 for dim in tensor.shape.dim)
