"""The shapes of tile that products come in, and what each costs. No bit depends on the choice."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from oxfuse.backends.cuda.chip import Chip
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.sizes import Sizes

T = TypeVar("T")

# The sizes that symbols are tried at, to find the tiles worth compiling.
_TRIAL_SIZES = (1, 4, 8, 16, 32, 48, 64, 96, 128, 512, 4096)


class Tile(NamedTuple):
    """The first six are those of tiles.cuh."""

    lane_rows: int
    lane_cols: int
    warps_down: int
    warps_across: int
    depth: int
    stages: int
    mode: int
    resident: int
    """How many blocks share a processor."""
    busy: int
    """The relative time of one result on a full processor."""
    idle: int
    """What a processor loses, in results, for want of other blocks to hide its waiting."""

    @property
    def rows(self) -> int:
        return 4 * self.lane_rows * self.warps_down

    @property
    def cols(self) -> int:
        return 8 * self.lane_cols * self.warps_across

    @property
    def threads(self) -> int:
        return 32 * self.warps_down * self.warps_across

    def shared_bytes(self, itemsize: int, staged: bool = True) -> int:
        """The slabs, whose place the finished sums then take if they are `staged` for an epilogue."""
        slab = self.rows * (self.depth + 4) + self.depth * (self.cols + 4)
        return itemsize * max(self.stages * slab, staged * self.rows * (self.cols + 4 * self.warps_across))

    def cost(self, blocks: Dim, chip: Chip) -> Dim:
        """The time of the processor that gets most blocks."""
        return (parts(blocks, chip.processors) * self.rows * self.cols + self.idle) * self.busy

    def __str__(self) -> str:
        return f"Tile<{', '.join(map(str, self[:7]))}>"


FLOAT32_TILES = [
    Tile(1, 4, 4, 1, 32, 4, 0, 4, 227, 150),
    Tile(4, 4, 2, 2, 32, 3, 0, 4, 113, 700),
    Tile(8, 4, 2, 2, 32, 3, 0, 4, 105, 900),
    Tile(8, 8, 2, 2, 16, 3, 0, 3, 100, 1000),
]
# Other types are rare, so one tile serves them.
PLAIN_TILE = Tile(4, 4, 2, 2, 16, 2, 0, 1, 100, 0)


def attention_tiles(width: Dim) -> list[tuple[Tile, Tile]]:
    """Pairs for the scores and for the values that they mix, which have `width` columns."""
    lane_cols = 4 if isinstance(width, int) and width <= 32 else 8
    return [
        (Tile(1, 16, 4, 1, 16, 3, 0, 4, 200, 1024), Tile(1, lane_cols, 4, 1, 32, 3, 0, 4, 0, 0)),
        (Tile(4, 16, 4, 1, 16, 2, 0, 4, 100, 8192), Tile(4, lane_cols, 4, 1, 16, 3, 0, 4, 0, 0)),
    ]


def parts(size: Dim, part: int) -> Dim:
    return (size + part - 1) // part


def worth_compiling(choices: Sequence[T], costs: Sequence[Dim]) -> list[tuple[T, Dim]]:
    """Those that are cheapest at some size. Fixed sizes leave one."""
    trials = [Sizes(dict.fromkeys(dims.symbols(costs), size)).shape(costs) for size in _TRIAL_SIZES]
    winners = {trial.index(min(trial)) for trial in trials}
    return [(choices[i], costs[i]) for i in sorted(winners)]
