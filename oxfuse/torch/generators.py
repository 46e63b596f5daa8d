"""Keys for rule 12's generator, from PyTorch's generators, so that seeding and saving those works as ever."""

from weakref import WeakKeyDictionary

import torch

# CUDA's generators count in fours.
_OFFSET_STEP = 4

# For a generator on a GPU: its seed and number of draws when it was last seen, and a CPU one in that state.
_twins: WeakKeyDictionary[torch.Generator, tuple[int, int, torch.Generator]] = WeakKeyDictionary()


def next_key(generator: torch.Generator | None) -> int:
    """The next 63 bits of the Mersenne Twister that has this seed. By default, of the CPU's generator."""
    if generator is None or generator.device.type == "cpu":
        return _draw(generator, 1)
    seed, draws = generator.initial_seed(), generator.get_offset() // _OFFSET_STEP
    *state, twin = _twins.get(generator, (None, None, None))
    if state != [seed, draws]:
        twin = torch.Generator().manual_seed(seed)
        if draws:
            _draw(twin, draws)
    _twins[generator] = seed, draws + 1, twin
    generator.set_offset((draws + 1) * _OFFSET_STEP)
    return _draw(twin, 1)


def _draw(generator: torch.Generator | None, count: int) -> int:
    return int(torch.empty(count, dtype=torch.int64, device="cpu").random_(generator=generator)[-1])
