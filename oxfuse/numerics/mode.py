"""The floating-point mode that the contract assumes."""

from contextlib import ContextDecorator

import numpy as np

from oxfuse._kernels import processor


class ieee_mode(ContextDecorator):
    """Round to nearest, keep subnormals and silence NumPy's warnings, on this thread only.

    Also a decorator, as `@ieee_mode()`. The caller's mode comes back afterwards.

    Python computes constants such as `0.1` and `2.0**-44` in the mode of the import, and caches them in
    the bytecode. So a package's `__init__` imports the modules that have such constants inside this block.
    """

    # Not a generator: if Ctrl-C left one suspended, it would change the mode whenever it was collected.
    def __enter__(self) -> None:
        self._quiet = np.errstate(all="ignore")
        self._quiet.__enter__()
        self._previous = processor.enter_ieee_mode()

    def __exit__(self, kind: object, *_: object) -> None:
        # GeneratorExit is that late collection, of a generator around this block.
        if kind is not GeneratorExit:
            processor.restore_mode(self._previous)
            self._quiet.__exit__(None, None, None)

    def _recreate_cm(self) -> "ieee_mode":
        """Each call of a decorated function needs its own, since threads share the function."""
        return ieee_mode()
