"""The sizes in which the tensor cores work."""

WARP_ROWS = MMA_DEPTH = 16  # One instruction gives a warp this many rows, and takes this many 16-bit terms.
WARPGROUP = 4  # This many warps run a wgmma together.
WARPGROUP_ROWS = WARPGROUP * WARP_ROWS
SUBTILE = 16  # An epilogue takes an accumulator in squares of this side.
