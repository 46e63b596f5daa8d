import gc
import weakref

import numpy as np
import pytest

from oxfuse._kernels.dlpack import Tensor, make_capsule, read_capsule

CPU = (1, 0)


class Producer:
    def __init__(self, array, versioned, **changes):
        strides = tuple(stride // 4 for stride in array.strides)
        self.array, self.versioned = array, versioned
        self.tensor = Tensor(array.ctypes.data, CPU, array.shape, strides, code=2, bits=32, **changes)

    def __dlpack_device__(self):
        return CPU

    def __dlpack__(self, **_):
        return make_capsule(self.tensor, self, self.versioned)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("consumed", [False, True])
def test_a_capsule_keeps_its_owner_alive_until_it_or_its_consumer_goes(versioned, consumed):
    producer = Producer(np.arange(6, dtype=np.float32).reshape(2, 3).T, versioned)
    alive, holder = weakref.ref(producer), np.from_dlpack(producer) if consumed else producer.__dlpack__()
    if consumed:
        assert holder.tolist() == [[0, 3], [1, 4], [2, 5]]
    else:
        assert read_capsule(holder) == producer.tensor
    del producer
    gc.collect()
    assert alive() is not None
    del holder
    assert alive() is None


@pytest.mark.parametrize("read_only", [False, True])
def test_the_read_only_flag_passes_to_and_from_numpy(read_only):
    array = np.from_dlpack(Producer(np.zeros(3, np.float32), True, read_only=read_only))
    assert array.flags.writeable != read_only
    assert read_capsule(array.__dlpack__(max_version=(1, 0))).read_only == read_only


def test_anything_else_is_refused():
    with pytest.raises(BufferError, match="unused DLPack capsule"):
        read_capsule(object())
