"""The compiled model."""

from oxfuse.backends.driver.program import Compiler, Program
from oxfuse.graph.model import Graph


class Model(Program):
    """What `oxfuse.compile` returns.

    `inputs` and `outputs` are Specs, `backend` is the name of the backend that was asked for,
    and `plan` shows which backend runs what.
    """

    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        super().__init__(graph, compiler)
        self.backend = compiler.backend.name

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"
