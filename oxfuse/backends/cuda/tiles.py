"""The shapes of tile that products come in, and what each costs. No bit depends on the choice."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from oxfuse.backends.cuda.properties import DeviceProperties
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, DType
from oxfuse.graph.sizes import Sizes

T = TypeVar("T")

# The sizes that symbols are tried at, to find the tiles worth compiling.
_TRIAL_SIZES = (1, 4, 8, 16, 32, 48, 64, 96, 128, 512, 4096, 65536)


class Tile(NamedTuple):
    """The first seven are those of tiles.cuh."""

    lane_rows: int
    lane_cols: int
    warps_down: int
    warps_across: int
    depth: int
    stages: int
    lanes_across: int = 8
    resident: int = 1
    """How many blocks share a processor."""
    busy: int = 100
    """The relative time of one result on a full processor."""
    idle: int = 0
    """What a processor loses, in results, for want of other blocks to hide its waiting."""

    @property
    def rows(self) -> int:
        return 32 // self.lanes_across * self.lane_rows * self.warps_down

    @property
    def cols(self) -> int:
        return self.lanes_across * self.lane_cols * self.warps_across

    @property
    def threads(self) -> int:
        return 32 * self.warps_down * self.warps_across

    def shared_bytes(self, itemsize: int, staged: bool = True) -> int:
        """The slabs, whose place the finished sums then take if they are `staged` for an epilogue."""
        slab = self.rows * (self.depth + 4) + self.depth * (self.cols + 4)
        return itemsize * max(self.stages * slab, staged * self.rows * (self.cols + 4 * self.warps_across))

    def cost(self, blocks: Dim, properties: DeviceProperties) -> Dim:
        """The time of the processor that gets most blocks."""
        return (parts(blocks, properties.processors) * self.rows * self.cols + self.idle) * self.busy

    def __str__(self) -> str:
        return f"Tile<{', '.join(map(str, self[:7]))}>"


# benchmarks/gpu_tiles.py measures the costs, on an H200. Larger tiles were no faster there.
FLOAT32_TILES = [
    Tile(1, 4, 4, 1, 32, 4, resident=4, busy=227, idle=150),
    Tile(4, 4, 2, 2, 32, 3, resident=4, busy=113, idle=700),
    Tile(8, 4, 2, 2, 32, 3, resident=4, busy=105, idle=900),
    Tile(8, 8, 2, 2, 16, 3, resident=3, busy=100, idle=1000),
]
# For products with few columns. Their idle costs are estimates, as are those for bytes.
NARROW_TILES = [
    Tile(2, 4, 4, 1, 32, 3, 4, resident=4, busy=172, idle=500),
    Tile(4, 4, 4, 1, 32, 3, 4, resident=3, busy=153, idle=900),
]
BYTE_TILES = [
    Tile(2, 4, 2, 2, 32, 3, 4, resident=4, busy=163, idle=700),
    Tile(4, 8, 2, 2, 16, 4, 4, resident=4, busy=100, idle=2500),
]
# Other types are rare, so one tile serves them.
PLAIN_TILE = Tile(4, 4, 2, 2, 16, 2)


def product_tiles(dtype: DType, cols: Dim) -> list[Tile]:
    if dtype != FLOAT32:
        return [PLAIN_TILE]
    return [*FLOAT32_TILES, *(tile for tile in NARROW_TILES if dims.at_most(cols, 2 * tile.cols))]


def attention_tiles(width: Dim) -> list[tuple[Tile, Tile]]:
    """Pairs for the scores and for the values that they mix, which have `width` columns."""
    lane_cols = 4 if dims.at_most(width, 32) else 8
    return [
        (Tile(4, 4, 1, 4, 16, 3, resident=4, busy=112, idle=3700), Tile(1, lane_cols, 4, 1, 32, 3)),
        (Tile(2, 16, 4, 1, 16, 3, resident=4, busy=100, idle=5000), Tile(2, lane_cols, 4, 1, 32, 3)),
    ]


def parts(size: Dim, part: int) -> Dim:
    return (size + part - 1) // part


def worth_compiling(choices: Sequence[T], costs: Sequence[Dim]) -> list[tuple[T, Dim]]:
    """Those that are cheapest at some size. Fixed sizes leave one."""
    trials = [Sizes(dict.fromkeys(dims.symbols(costs), size)).shape(costs) for size in _TRIAL_SIZES]
    winners = {trial.index(min(trial)) for trial in trials}
    return [(choices[i], costs[i]) for i in sorted(winners)]
