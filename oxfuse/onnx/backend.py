"""ONNX's standard backend interface. Give this module, or its class, to `onnx.backend.test`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from oxfuse.errors import BackendError, InputCount, OxfuseError
from oxfuse.onnx.element_types import type_code
from oxfuse.runtime import api
from oxfuse.runtime.model import Model

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A prepared `model`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [spec.name for spec in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a list of inputs, a mapping of them, or a single one."""
        feeds = _plain(inputs if isinstance(inputs, list | tuple | Mapping) else [inputs])
        return self._outputs(*self.model.run(feeds, kwargs.get("seed", 0)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            api.load(model)
        except OxfuseError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keywords go to `oxfuse.compile`, except the tolerances, which ONNX's runner passes along."""
        if not cls.supports_device(device):
            raise BackendError(f"the device `{device}` is not supported; use `CPU`")
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return BackendRep(api.compile(model, **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node in `opset_version`, by default the newest. Omitted inputs are left out of a list."""
        feeds = _by_name([name for name in node.input if name], _plain(inputs))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(feed)) for name, feed in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        opsets = {node.domain: 1} | newest
        opsets[node.domain] = kwargs.pop("opset_version", opsets[node.domain])
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        return cls.prepare(helper.make_model(graph, opset_imports=imports), device, **kwargs).run(feeds)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, dict):
        return inputs
    if len(inputs) != len(names):
        problem = f"expected {len(names)} inputs, found {len(inputs)}"
        raise InputCount(problem, expected=len(names), found=len(inputs))
    return dict(zip(names, inputs))


def _type_of(feed: Any) -> onnx.TypeProto:
    """A list of arrays is a sequence, and None is an empty optional."""
    if feed is None:
        return helper.make_optional_type_proto(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    if isinstance(feed, list) and all(isinstance(item, np.ndarray) for item in feed):
        code = type_code(feed[0].dtype if feed else np.float32)
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    array = np.asarray(feed)
    return helper.make_tensor_type_proto(type_code(array.dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
