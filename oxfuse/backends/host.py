"""A backend with its own code for nodes that stay on the host."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from oxfuse.backends.executable import Seed
from oxfuse.backends.protocol import Backend
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Node
from oxfuse.graph.sizes import Sizes

# Runs one node. Its results may be views of its operands.
Action: TypeAlias = Callable[[Sequence[Data], Sizes, Seed], list[Data]]


class HostBackend(Backend):
    """No plan holds strings, or a size that data decides. So each such node is a call of its own."""

    @abstractmethod
    def has_action(self, node: Node) -> bool: ...

    @abstractmethod
    def action(self, node: Node) -> Action: ...
