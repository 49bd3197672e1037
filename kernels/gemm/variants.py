"""The kernels and tiles that a matrix product chooses from."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from warpsimd.experimental import Card
from warpsimd.kernels.arrays import FP8, HALVES, DType
from warpsimd.kernels.gemm.operands import Alignment
from warpsimd.kernels.gemm.tiles import BlockTile, WarpTile

AMPERE, HOPPER = 80, 90
MBARRIER_BYTES = 128  # This much shared memory is set aside for a pipeline's mbarriers.

# An operand is copied to aligned rows if each of its elements takes part in so many multiply-adds, and the
# product has so many in all. The better it is aligned already, the less that gains.
REPACK_FROM = {
    Alignment.STRIDED: (32, 2**28),
    Alignment.CONTIGUOUS: (512, 2**29),
    Alignment.TO_PAIRS: (512, 2**29),
    Alignment.FOR_TMA: (2048, 2**33),
}


class Timing(NamedTuple):
    """What the cost model knows of a variant. The first four are in µs, and the others are factors."""

    start: float  # This is how long a launch takes apart from its steps.
    step_latency: float  # This is how long a step takes, alone on an SM.
    tile_load: float  # This is how long a tile occupies an SM that has others to turn to, less its steps.
    step_load: float
    single_loads: float  # This and the next two are raised to the power of their namesakes in `Work`.
    larger_is_k_major: float
    smaller_is_k_major: float


class Factors(NamedTuple):
    """What the cost model knows of a family. Most are raised to the power of their namesakes in `Work`."""

    paired_loads: float
    loads_across_lines: float
    padding: float
    unevenness: float
    tail: float
    stores: float
    misaligned_stores: float
    transposed_stores: float
    misaligned_dram: float
    overlap: float  # At 0 the bounds on a time add up, and at infinity only the largest counts.


class Variant(NamedTuple):
    family: str  # "wgmma", "sliced", "mma", "simt" or "gemv"
    tile: BlockTile
    warp_tile: WarpTile | None = None
    may_swap: bool = False  # See `swaps`.
    turn: int = 0  # If the warps of a block slice K, each takes so many terms at a time.

    @property
    def name(self) -> str:
        return f"{self.family} {self.tile.rows}x{self.tile.columns}x{self.tile.depth}x{self.tile.stages}"

    @property
    def order(self) -> Hashable:
        """Variants of one dtype give the same bits if this is equal. Most add along K in sequence."""
        if self.family == "sliced" and self.tile.stages > 1:
            return self.turn, self.tile.stages
        return "gemv" if self.family == "gemv" else "sequential"

    def swaps(self, m: int, n: int) -> bool:
        """Tells whether its columns lie along M, as in out.T = b.T @ a.T, to fit a short M more closely."""
        return self.may_swap and m < n and (self.family != "wgmma" or m <= 4 * self.tile.columns)

    def stages_on(self, gpu: Card, itemsize: int) -> int:
        return min(self._room(gpu, itemsize), self.tile.stages)

    def blocks_per_sm(self, gpu: Card, itemsize: int) -> int:
        """Counts the pipelines that fit in shared memory."""
        return max(self._room(gpu, itemsize) // self.tile.stages, 1)

    def _room(self, gpu: Card, itemsize: int) -> int:
        """Counts the stages that fit in shared memory."""
        stage_bytes = (self.tile.rows + self.tile.columns) * self.tile.depth * itemsize
        return (gpu.shared_bytes - MBARRIER_BYTES) // stage_bytes

    def runs_on(self, gpu: Card, itemsize: int) -> bool:
        if self.family == "wgmma":
            return gpu.capability == HOPPER  # Later GPUs have no wgmma.
        if self.family in ("sliced", "mma") and gpu.capability < AMPERE:
            return False
        return not self.warp_tile or self.stages_on(gpu, itemsize) >= 2

    def repacks(self, alignment: Alignment, uses: int, work: int) -> bool:
        """Tells whether to align an operand first. Each element has `uses` of the `work` multiply-adds."""
        if self.family == "wgmma" and alignment < Alignment.FOR_TMA:
            return True
        if alignment > (Alignment.FOR_TMA if self.family == "wgmma" else Alignment.TO_PAIRS):
            return False
        least_uses, least_work = REPACK_FROM[alignment]
        return work >= least_work and uses >= least_uses


# The tile of these is what the cost model takes as the work of a block. `gemv.py` chooses the real one.
GEMV = [Variant("gemv", BlockTile(32, vectors, 128, 1), may_swap=True) for vectors in (1, 4)]
WGMMA = [
    *(Variant("wgmma", BlockTile(192, columns, 64, 3)) for columns in (256, 224, 192)),
    *(Variant("wgmma", BlockTile(128, columns, 64, 4)) for columns in (256, 224, 192, 128)),
    *(Variant("wgmma", BlockTile(128, columns, 64, 4), may_swap=True) for columns in (160, 96)),
    *(Variant("wgmma", BlockTile(128, columns, 64, 8), may_swap=True) for columns in (64, 32, 16)),
    *(Variant("wgmma", BlockTile(64, columns, 64, 8)) for columns in (128, 64)),
]
# A step's sums are rounded on their own, so all of these must have one depth.
WGMMA_FP8 = [
    *(Variant("wgmma", BlockTile(128, columns, 128, 4)) for columns in (256, 192, 128)),
    *(Variant("wgmma", BlockTile(128, columns, 128, 8), may_swap=True) for columns in (64, 32, 16)),
    *(Variant("wgmma", BlockTile(64, columns, 128, 8)) for columns in (128, 64)),
]
# Here a stage is a warp. A deep tile suits a K-major operand and a tall one the other kind, so both come in
# the same orders.
SLICED = [
    Variant("sliced", BlockTile(rows, columns, depth, warps), may_swap=True, turn=turn)
    for rows, columns, depth, turn, warp_counts in [
        (16, 16, 32, 32, [4]),
        (32, 16, 32, 32, [4]),
        (16, 16, 64, 64, [8]),
        (32, 16, 64, 64, [1, 4, 8]),
        (32, 32, 64, 64, [4, 8]),
        (64, 16, 32, 64, [1, 4, 8]),
    ]
    for warps in warp_counts
]
MMA = [
    Variant("mma", BlockTile(128, 128, 64, 3), WarpTile(64, 64)),
    Variant("mma", BlockTile(128, 64, 64, 3), WarpTile(32, 32)),
    Variant("mma", BlockTile(64, 32, 64, 4), WarpTile(16, 16), may_swap=True),
    Variant("mma", BlockTile(64, 64, 64, 4), WarpTile(16, 32)),
]
MMA_F64 = [
    Variant("mma", BlockTile(128, 128, 16, 4), WarpTile(64, 32)),
    Variant("mma", BlockTile(64, 64, 16, 4), WarpTile(32, 32)),
    Variant("mma", BlockTile(32, 32, 32, 4), WarpTile(16, 16)),
]
# Only f32 leaves a lane the registers for these.
LARGE_SIMT = [
    Variant("simt", BlockTile(128, 256, 32, 4), WarpTile(64, 64, lane_rows=4)),
    Variant("simt", BlockTile(128, 128, 32, 3), WarpTile(64, 64, lane_rows=4)),
    Variant("simt", BlockTile(64, 128, 32, 3), WarpTile(32, 64, lane_rows=4)),
]
SIMT = [
    Variant("simt", BlockTile(64, 64, 32, 3), WarpTile(32, 32, lane_rows=4)),
    Variant("simt", BlockTile(32, 64, 32, 4), WarpTile(16, 32, lane_rows=4)),
    Variant("simt", BlockTile(32, 32, 32, 4), WarpTile(8, 32, lane_rows=4)),
    Variant("simt", BlockTile(32, 128, 8, 2), WarpTile(8, 128, lane_rows=1)),
]
# With a short K the stores take most of the time. Swapping would scatter them, so each way has its own tiles.
SHALLOW_SIMT = [
    Variant("simt", BlockTile(256, 4, 8, 2), WarpTile(64, 4, lane_rows=8)),
    Variant("simt", BlockTile(256, 8, 8, 2), WarpTile(64, 8, lane_rows=4)),
    Variant("simt", BlockTile(128, 32, 8, 2), WarpTile(32, 32, lane_rows=1)),
    Variant("simt", BlockTile(64, 64, 8, 2), WarpTile(16, 64, lane_rows=1)),
    Variant("simt", BlockTile(16, 256, 8, 2), WarpTile(8, 128, lane_rows=1)),
    Variant("simt", BlockTile(8, 256, 8, 2), WarpTile(8, 64, lane_rows=1)),
]
NARROW_SIMT = [
    Variant("simt", BlockTile(128, 32, 32, 3), WarpTile(32, 32, lane_rows=4), may_swap=True),
    Variant("simt", BlockTile(128, 16, 32, 3), WarpTile(32, 16, lane_rows=8), may_swap=True),
    Variant("simt", BlockTile(128, 8, 32, 3), WarpTile(32, 8, lane_rows=16), may_swap=True),
    Variant("simt", BlockTile(128, 4, 32, 3), WarpTile(32, 4, lane_rows=32), may_swap=True),
]
ANY_DTYPE_SIMT = [*SIMT, *SHALLOW_SIMT, *NARROW_SIMT]
VARIANTS = [*GEMV, *WGMMA, *SLICED, *MMA, *MMA_F64, *LARGE_SIMT, *ANY_DTYPE_SIMT, *WGMMA_FP8]


def variants_for(dtype: DType) -> list[Variant]:
    if dtype in FP8:
        return WGMMA_FP8
    if dtype in HALVES:
        return [GEMV[0], *WGMMA, *SLICED, *MMA]
    special = {np.dtype(np.float32): LARGE_SIMT, np.dtype(np.float64): MMA_F64}.get(dtype, [])
    return [*GEMV, *special, *ANY_DTYPE_SIMT]
