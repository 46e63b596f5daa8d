"""Tells `x[0][1] = 5` from `row[1] = 5`. No array is a view of another, so the first would be lost."""

import sys
from typing import Any


def is_temporary(target: object) -> bool:
    """Whether nothing but the assignment refers to its target. `__setitem__` calls this itself."""
    # Newer versions of Python do not count the reference of a local variable.
    return sys.getrefcount(target) <= _Probe.references and not any(
        target is each for each in sys._getframe(2).f_locals.values()
    )


class _Probe:
    """Measures the count of a temporary, through calls of the same form."""

    references = 0

    def __setitem__(self, key: Any, value: Any) -> None:
        _note(self)


def _note(target: object) -> None:
    _Probe.references = sys.getrefcount(target)


_Probe()[0] = None
