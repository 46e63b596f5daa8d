"""The one cache of packed weights. Every plan that needs a weight in some form gets the same copy.

A form stays for as long as a plan or a weight uses it, and no longer.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from oxfuse.weights.store import Weight

Form = TypeVar("Form")

_forms: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def packed(weight: Weight, layout: Hashable, pack: Callable[[Weight], Form]) -> Form:
    """`layout` names the format and the device, and so all that `pack` depends on beside the weight."""
    key = weight.key, layout
    form: Form | None = _forms.get(key)
    return _forms.setdefault(key, pack(weight)) if form is None else form
