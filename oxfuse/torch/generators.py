"""Keys for rule 12's generator, from PyTorch's generators, so that seeding and saving those works as ever."""

import torch

# CUDA's generators count in fours.
_OFFSET_STEP = 4
_CACHE_SIZE = 256

# By the seed and number of draws that a generator on a GPU was left with, a CPU one in that state.
_twins: dict[tuple[int, int], torch.Generator] = {}


def next_key(generator: torch.Generator | None) -> int:
    """The next 63 bits of the Mersenne Twister that has this seed. By default, of the CPU's generator."""
    if generator is None or generator.device.type == "cpu":
        return _draw(generator, 1)
    seed, draws = generator.initial_seed(), generator.get_offset() // _OFFSET_STEP
    if (twin := _twins.pop((seed, draws), None)) is None:
        twin = torch.Generator().manual_seed(seed)
        if draws:
            _draw(twin, draws)
    key = _draw(twin, 1)
    generator.set_offset((draws + 1) * _OFFSET_STEP)
    _twins[seed, draws + 1] = twin
    for oldest in list(_twins)[:-_CACHE_SIZE]:
        _twins.pop(oldest, None)
    return key


def _draw(generator: torch.Generator | None, count: int) -> int:
    with torch._C._DisableTorchDispatch():  # Or an `exact` further out would draw with ours.
        return int(torch.empty(count, dtype=torch.int64, device="cpu").random_(generator=generator)[-1])
