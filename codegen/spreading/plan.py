"""Decides over how many warps, blocks and launches each row is spread."""

from collections.abc import Iterator
from typing import NamedTuple

from warpsimd.codegen.spreading.rows import WideRows
from warpsimd.ir.hardware import HOPPER, MAX_BLOCKS, MAX_CLUSTER, MAX_WIDTH, WARP_SIZE
from warpsimd.ir.semantics.values import next_power_of_two

# These were measured on an H200.
# Fewer warps spend less on their exchanges, so a lane keeps many words of a row. It takes the most only if it
# must, or if they are loaded as 16-bit halves, which wait in fewer registers.
USUAL_WORDS, MOST_WORDS = 56, 64
WORDS_IN_A_LOOP = 160  # A loop over rows prefetches the next, so very few warps keep memory busy.
# Several blocks should fit a multiprocessor, so that one computes while another loads or waits.
USUAL_BLOCK, LARGEST_BLOCK = 8, 16
WARPS_TO_FILL = 6  # With fewer for each multiprocessor, a row is better off with more.
SMALLEST_SHARE = 2048  # It pays to move this many elements to an idle multiprocessor.
# Further launches pay if each block would have more elements than this, and they give this many times the
# blocks. Every later block reads the shares of all, so a row gets no more than the last number of blocks.
LONGEST_SHARE, LEAST_GAIN, MOST_SHARES = 24576, 4, 128


class Plan(NamedTuple):
    """How each row of a launch is spread."""

    narrow: int  # Every warp has its own copy of a vector that is no wider than this.
    piece: int  # the elements that a warp takes from each strip
    warps: int  # in a block
    blocks: int  # for a row
    in_passes: bool  # The row does not fit in registers, so it is loaded again for each fold.
    in_launches: bool = False  # Each pass is a launch, so the blocks never wait for one another.

    @property
    def cluster(self) -> int:
        return 1 if self.in_launches else self.blocks


def plans(
    rows: WideRows, count: int, capability: int, multiprocessors: int, may_relaunch: bool
) -> Iterator[Plan | None]:
    """Yields the best plan for `count` rows, and then ones that need less shared memory. None is one warp."""
    count = max(count, 1)
    if count > MAX_BLOCKS[0]:
        if rows.width > MAX_WIDTH:
            raise ValueError(f"a launch has at most {MAX_BLOCKS[0]} rows this wide, not {count}: split it")
        yield None
        return
    has_clusters = capability == HOPPER and count * MAX_CLUSTER <= MAX_BLOCKS[0]
    best = _in_one_launch(rows, count, multiprocessors, LARGEST_BLOCK, MAX_CLUSTER if has_clusters else 1)
    if best and may_relaunch and rows.can_be_relaunched and rows.width > LONGEST_SHARE * best.blocks:
        longest = rows.longest_strip // (rows.piece * USUAL_BLOCK)
        most = min(2 * multiprocessors // count, rows.width // SMALLEST_SHARE, MOST_SHARES, longest)
        blocks = next_power_of_two(most + 1) // 2
        if blocks >= max(USUAL_BLOCK, LEAST_GAIN * best.blocks):  # Each warp reads at least one share.
            yield Plan(rows.narrow, rows.piece, USUAL_BLOCK, blocks, in_passes=True, in_launches=True)
    yield best
    for halvings in range(LARGEST_BLOCK.bit_length()):
        yield _in_one_launch(rows, count, multiprocessors, LARGEST_BLOCK >> halvings, 1)


def _in_one_launch(
    rows: WideRows, count: int, multiprocessors: int, largest_block: int, most_blocks: int
) -> Plan | None:
    pieces, words = -(-rows.width // rows.piece), rows.width * rows.words_per_element
    usual, most = MOST_WORDS if rows.loads_only_halves else USUAL_WORDS, MOST_WORDS
    if rows.function.steps_over_rows:
        usual = most = WORDS_IN_A_LOOP
    words_per_warp = WARP_SIZE * usual
    warps = next_power_of_two(min(-(-words // words_per_warp), pieces))
    while count * warps < multiprocessors * WARPS_TO_FILL and 2 * warps < pieces:
        warps *= 2
    warps = min(warps, largest_block * most_blocks, rows.longest_strip // rows.piece)
    if warps == 1 and rows.width <= MAX_WIDTH:
        return None
    blocks = min(-(-warps // USUAL_BLOCK), most_blocks)
    while 2 * blocks <= min(most_blocks, warps, multiprocessors // count, rows.width // SMALLEST_SHARE):
        blocks *= 2
    if warps > USUAL_BLOCK * blocks:  # Such a block has only half the registers for each lane.
        most = min(most, WORDS_IN_A_LOOP // 2)
    in_passes = warps < pieces and words > warps * WARP_SIZE * most
    return Plan(rows.narrow, rows.piece, warps // blocks, blocks, in_passes)
