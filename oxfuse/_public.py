"""The public names of `oxfuse`."""

from typing import TYPE_CHECKING

from oxfuse import errors, nn
from oxfuse.backends.discovery import available_backends, installed_backends
from oxfuse.backends.executable import Outputs
from oxfuse.backends.protocol import Backend, hookimpl
from oxfuse.compat import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    OrtValue,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_seed,
)
from oxfuse.compat.installation import install
from oxfuse.errors import OxfuseError
from oxfuse.frontend import constants as _constants
from oxfuse.frontend import functions as _functions
from oxfuse.frontend import namespace as _namespace
from oxfuse.frontend import spellings as _spellings
from oxfuse.frontend.batching.vmap import vmap
from oxfuse.frontend.builder import GraphBuilder
from oxfuse.frontend.constants import *  # noqa: F403
from oxfuse.frontend.control import cond, fori_loop, scan, while_loop
from oxfuse.frontend.defaults import default_float
from oxfuse.frontend.functions import *  # noqa: F403
from oxfuse.frontend.gradients.custom import custom_vjp
from oxfuse.frontend.gradients.transforms import grad, jvp, stop_gradient, value_and_grad, vjp
from oxfuse.frontend.jit import jit
from oxfuse.frontend.lazy.tensor import Tensor, prepare, realize, tensor
from oxfuse.frontend.namespace import *  # noqa: F403
from oxfuse.frontend.spellings import *  # noqa: F403
from oxfuse.frontend.trace import trace
from oxfuse.frontend.weight_files import load_weights, save_weights
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Node
from oxfuse.graph.spec import Spec
from oxfuse.numerics.digests import digest
from oxfuse.runtime.api import compile, load, optimize
from oxfuse.runtime.model import Model

if TYPE_CHECKING:
    from oxfuse.frontend.narrow import bfloat16

__all__ = [
    "Backend",
    "ExecutionMode",
    "ExecutionOrder",
    "Graph",
    "GraphBuilder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Limits",
    "Model",
    "Node",
    "OrtValue",
    "Outputs",
    "OxfuseError",
    "RunOptions",
    "SessionOptions",
    "Spec",
    "Tensor",
    "available_backends",
    "bfloat16",
    "compile",
    "cond",
    "custom_vjp",
    "default_float",
    "digest",
    "errors",
    "fori_loop",
    "get_available_providers",
    "get_device",
    "grad",
    "hookimpl",
    "install",
    "installed_backends",
    "jit",
    "jvp",
    "load",
    "load_weights",
    "nn",
    "optimize",
    "prepare",
    "realize",
    "save_weights",
    "scan",
    "set_default_logger_severity",
    "set_seed",
    "stop_gradient",
    "tensor",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
__all__ += _constants.__all__
__all__ += _functions.__all__
__all__ += _namespace.__all__
__all__ += _spellings.__all__
