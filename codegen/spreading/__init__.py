"""Spreads a wide row of a `jit` function over the warps of a block or a cluster, with the same bits.

From its top bit down, an element's index gives its strip, its warp, its block, and its place in a piece. A
piece is an ordinary vector of one warp. So a fold in halves joins the strips first, within each lane, and
only one piece from each warp goes through shared memory.
"""
