"""The constants and limits of the GPU that the compiler relies on."""

WARP_SIZE = 32
WIDEST_ACCESS = 16  # the most bytes that one lane can load or store in one instruction
SECTOR = 32  # Global memory is read and written in sectors of this many bytes.
BANKS, BANK_BYTES = 32, 4  # Shared memory has this many banks, each this wide.
AMPERE, HOPPER = 80, 90  # the compute capabilities sm_80 and sm_90

MAX_WIDTH = 8192  # the most elements in a vector that one warp holds
MAX_ROW = 2**20  # the most elements in a row of a `jit` function, which is spread over warps
MAX_WARPS = 2**32  # the most independent warps in a launch
MAX_BLOCKS = (2**31 - 1, 65535, 65535)  # the most thread blocks along each axis of a grid
MAX_SHARED_BYTES = 227 * 1024  # the most shared memory that any card gives a block
PORTABLE_SHARED_BYTES = 48 * 1024  # what every card gives a block
MAX_WARPS_PER_BLOCK = 32
MAX_CLUSTER = 8  # the most thread blocks in a cluster
MULTIPROCESSOR_REGISTERS, MAX_LANE_REGISTERS = 2**16, 255

WARPGROUP = 4  # the number of warps that run a wgmma together
MMA_ROWS = MMA_DEPTH = 16  # a warp's share of m, and k, in one tensor core instruction
MMA_DEPTH_F64 = 8
PANEL_BYTES = 128  # A swizzled tile is stored as column panels of this width, one after another.


def most_registers(warps: int) -> int:
    """Returns the most registers that a lane can get, in a block that has a multiprocessor to itself."""
    return min(MULTIPROCESSOR_REGISTERS // (warps * WARP_SIZE) // 8 * 8, MAX_LANE_REGISTERS)
