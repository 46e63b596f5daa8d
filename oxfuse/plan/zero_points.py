"""Takes the zero points out of a convolution of bytes, whose kernels multiply bare codes."""

from dataclasses import replace

from oxfuse.graph.dtypes import INT32
from oxfuse.graph.model import Node, Value
from oxfuse.graph.views import View
from oxfuse.passes.byte_conv import column_sums
from oxfuse.plan.contractions import of_window
from oxfuse.plan.steps import Conv
from oxfuse.weights.store import Weight, derived_key


def without_zero_points(step: Conv) -> tuple[Conv, int]:
    """The step, and the code with which its image is padded. Its node is in the direct form."""
    node, *rest = step.nodes
    weights, x_zero, w_zero = (x.weight for x in node.inputs[1:])
    assert weights and x_zero and w_zero
    if weights.shape[-2] == 1:  # The depthwise kernel has room for differences of nine bits.
        key = derived_key("centred", weights, w_zero)
        weights = Weight.of(weights.array().astype(INT32, order="C") - w_zero.array(), key)
        step = replace(step, work=of_window(node, step.image, View.of(weights)))
    if (padding := int(x_zero.array())) == 0:
        return step, 0

    # The sums are too large by the zero point times each column's weights, and the epilogue subtracts that.
    excess = Weight.of(column_sums(weights.array()) * padding)
    raw, operand = Value(INT32, node.output.shape), Value(INT32, excess.shape, excess)
    subtract = Node("subtract", (raw, operand), node.outputs, {}, node.origin)
    loads, nodes = {**step.epilogue.loads, operand: View.of(excess)}, (subtract, *step.epilogue.nodes)
    epilogue = replace(step.epilogue, loads=loads, nodes=nodes)
    return replace(step, nodes=(replace(node, outputs=(raw,)), subtract, *rest), epilogue=epilogue), padding
