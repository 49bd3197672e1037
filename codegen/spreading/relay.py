"""Folds a row over more blocks than can wait for one another, by launching the kernel again for each fold.

Launch k stops at fold k, where each block leaves its share in scratch memory. The later launches compute that
fold from those shares, and the last one stores the results.
"""

from collections.abc import Callable

from warpsimd.codegen.spreading.team import Item, Team, in_memory
from warpsimd.ir.dtypes import I64, U64
from warpsimd.ir.hardware import WIDEST_ACCESS
from warpsimd.ir.math.terms import Term
from warpsimd.ir.nodes import Bounds, Type, Value
from warpsimd.ir.semantics.folds import Fold, is_order_free


class Relay:
    def __init__(self, team: Team) -> None:
        self.team, self.plan, self.builder = team, team.plan, team.builder
        self.scratch = Value(Type(U64, is_buffer=True), "scratch", Bounds(0, 2**64, WIDEST_ACCESS // 8))
        self.launch = Value(Type(I64), "launch")  # These two are further parameters of the kernel.
        self.launches, self.words_per_row = 1, 0

    def reduce(self, fold: Fold, compute_pieces: Callable[[], Item], identities: Item) -> Item:
        team, piece, blocks = self.team, self.plan.piece, self.plan.blocks
        share = 1 if is_order_free(fold, identities[0].type.dtype) else piece
        starts = [self._reserve(blocks * share, x) for x in identities]

        def leave_share() -> None:
            places = [(self.scratch, start + team.block * share) for start in starts]
            if share > 1:
                team.fold_block(fold, compute_pieces(), identities, places)
            else:
                (total,) = team.reduce(fold, compute_pieces(), identities)
                self.builder.branch(
                    team.warp.equals(0).value, lambda: team.store(*places[0], total), lambda: ()
                )
            self.builder.emit_control_flow("exit", label=None)

        self.builder.branch(team.term(self.launch).equals(self.launches - 1).value, leave_share, lambda: ())
        self.launches += 1

        def shares(first: Term | int, width: int) -> Item:
            return [
                team.load(self.scratch, x + first, width, fill)
                for x, fill in zip(starts, identities, strict=True)
            ]

        if share == 1:
            return self.builder.emit_all("reduce", *shares(0, blocks), *identities, fold=fold)
        # The shares are like the pieces of a shorter row, which this block has to itself.
        strips = [shares((team.warp + first) * piece, piece) for first in range(0, blocks, self.plan.warps)]
        return team.reduce(fold, team.in_halves(fold, strips, identities), identities)

    def _reserve(self, count: int, like: Value) -> Term:
        """Returns where this row's `count` elements start. They follow all that is reserved for any row."""
        rows = self.team.term(self.team.grid.num_blocks[0]) >> (self.plan.blocks.bit_length() - 1)
        words = rows * self.words_per_row + self.team.row * count
        self.words_per_row += count
        return words * (U64.itemsize // in_memory(like.type.dtype).itemsize)
