from typing import NamedTuple

VERSION: tuple[int, int]

class Tensor(NamedTuple):
    address: int
    device: tuple[int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    code: int
    bits: int
    lanes: int = 1
    read_only: bool = False
    copied: bool = False

def make_capsule(tensor: Tensor, owner: object, versioned: bool) -> object: ...
def read_capsule(capsule: object) -> Tensor: ...
