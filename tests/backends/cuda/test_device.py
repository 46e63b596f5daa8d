"""Which GPU is used, with a stand-in for the driver."""

import pytest

from oxfuse.errors import BackendError

device = pytest.importorskip("oxfuse.backends.cuda.device", exc_type=ImportError)


@pytest.fixture
def machine(monkeypatch):
    """The major compute capability of each GPU."""
    majors = []

    def call(function, *arguments):
        match function.__name__:
            case "cuDeviceGetCount":
                return len(majors)
            case "cuDeviceGet":
                return arguments[0]
            case "cuDeviceGetAttribute":
                return majors[arguments[1]] if arguments[0].name.endswith("MAJOR") else 0
        return 13000

    monkeypatch.setattr(device, "call", call)
    monkeypatch.setattr(device, "default_device", device.default_device.__wrapped__)
    return majors


def test_an_old_first_gpu_does_not_hide_a_newer_one(machine):
    machine += [6, 9, 8]
    assert device.why_no_device.__wrapped__() is None
    assert device.default_device() == 1
    with pytest.raises(BackendError, match=r"GPU 0 has the compute capability 6\.0"):
        device.Device(0)


def test_the_reason_is_given_if_no_gpu_will_do(machine):
    assert "there is no GPU 0" in device.why_no_device.__wrapped__()
    machine += [6, 5]
    assert "compute capability 6.0" in device.why_no_device.__wrapped__()
