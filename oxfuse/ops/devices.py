"""The array API standard's `device`. There is one: tensors lie in memory, whichever backend computed them."""

from oxfuse.errors import InvalidAttribute

DEVICE = "cpu"


def check_device(device: object) -> None:
    if device is not None and not (isinstance(device, str) and device == DEVICE):
        raise InvalidAttribute(
            f"the only device is {DEVICE!r}, not {device!r}; to choose what computes, "
            "pass `backend=` to `ox.realize` or `ox.jit`"
        )
