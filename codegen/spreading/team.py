"""The warps that share a row, and how they combine what each has found."""

from collections.abc import Sequence

from warpsimd.codegen.spreading.plan import Plan
from warpsimd.ir.builder import Builder
from warpsimd.ir.dtypes import DType
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import ALWAYS, Constant, Grid, Shared, Value
from warpsimd.ir.semantics.folds import Fold, is_order_free

Item = Sequence[Value]  # one value for each field of a fold


class Team:
    """Emits the exchanges through shared memory. Every warp of a row must reach each of them."""

    def __init__(self, builder: Builder, plan: Plan) -> None:
        self.builder, self.plan, self.size = builder, plan, plan.warps * plan.blocks
        self.grid, self._top = Grid.unknown(1, plan.warps), builder.body
        block, self.warp = self.term(self.grid.block_id[0]), self.term(self.grid.warp_in_block)
        self.row, self.block = block >> (plan.blocks.bit_length() - 1), block & (plan.blocks - 1)
        self.rank = self.warp * plan.blocks + self.block  # This warp's piece comes at this place in a strip.
        self._buffers: dict[tuple[object, ...], Shared] = {}
        self._turn = 0

    def term(self, x: Value | int) -> Term:
        return Term(x if isinstance(x, Value) else Constant.scalar(x), Emitter(self.builder.emit))

    def barrier(self) -> None:
        self.builder.emit_all("barrier", ALWAYS, **({"scope": "cluster"} if self.plan.blocks > 1 else {}))

    def reduce(self, fold: Fold, pieces: Item, identities: Item) -> Item:
        """Returns the scalars that the pieces of all the warps reduce to."""
        emit_all = self.builder.emit_all
        if is_order_free(fold, pieces[0].type.dtype):
            own = emit_all("reduce", *pieces, *identities, fold=fold)
            return emit_all("reduce", *self.gather([own], identities), *identities, fold=fold)
        # The first few warps each fold some columns of the block's pieces, and then all warps fold the rest.
        piece, warps = self.plan.piece, self.plan.warps
        stages = [
            self._buffer(("stage", field), x.type.dtype, warps * piece) for field, x in enumerate(pieces)
        ]
        for stage, x in zip(stages, pieces, strict=True):
            self._store(ALWAYS, stage, self.warp * piece, x)
        emit_all("barrier", ALWAYS)
        columns, totals = max(piece // warps, WARP_SIZE), self._mailboxes(pieces, self.plan.blocks * piece)

        def fold_columns() -> tuple[()]:
            first = self.warp * columns
            window = [self.term(x).value for x in (first.value, 1, columns, piece, warps)]
            tiles = [
                self.builder.emit(
                    "load", ALWAYS, stage, *window, self.splat(x, warps * columns), columns=columns
                )
                for stage, x in zip(stages, identities, strict=True)
            ]
            folded = emit_all("reduce", *tiles, *identities, fold=fold, columns=columns, axis=0)
            for total, x in zip(totals, folded, strict=True):
                self._store(ALWAYS, total, self.block * piece + first, x)
            return ()

        self.builder.branch((self.warp < piece // columns).value, fold_columns, lambda: ())
        received = self._receive(totals, identities, self.plan.blocks * piece)
        return emit_all("reduce", *received, *identities, fold=fold)

    def gather(self, items: Sequence[Item], fills: Item, count: int | None = None) -> Item:
        """Given this warp's scalars for some strips, returns those of all warps, in the order of the row.

        The result is padded with `fills` to `count` strips.
        """
        length = len(items) * self.size
        mailboxes = self._mailboxes(fills, length)
        for strip, item in enumerate(items):
            for mailbox, x in zip(mailboxes, item, strict=True):
                self._store(ALWAYS, mailbox, self.rank + strip * self.size, x)
        return self._receive(mailboxes, fills, (count or len(items)) * self.size)

    def splat(self, scalar: Value, width: int) -> Value:
        return self.builder.emit("splat", scalar, shape=(width,))

    def _buffer(self, role: object, dtype: DType, length: int, is_sent: bool = False) -> Shared:
        is_for_cluster = is_sent and self.plan.blocks > 1
        buffer = Shared(dtype, [length], self.builder.where, scope="cluster" if is_for_cluster else "block")
        buffer.name = "totals" if is_sent else "pieces"
        return self._buffers.setdefault((role, dtype, length), buffer)

    def _mailboxes(self, fields: Item, length: int) -> list[Shared]:
        """Exchanges take turns with two sets, so that none overwrites what a slow warp has yet to read."""
        return [
            self._buffer((self._turn, i), x.type.dtype, length, is_sent=True) for i, x in enumerate(fields)
        ]

    def _store(self, enabled: Value, buffer: Shared, offset: Term, x: Value) -> None:
        window = offset.value, Constant.scalar(1), Constant.scalar(x.type.width or 1)
        self.builder.emit_all("store", enabled, buffer, *window, x)

    def _receive(self, mailboxes: list[Shared], fills: Item, width: int) -> Item:
        self.barrier()
        received = [
            self.builder.emit(
                "load", ALWAYS, x, *map(Constant.scalar, (0, 1, x.shape[0])), self.splat(fill, width)
            )
            for x, fill in zip(mailboxes, fills, strict=True)
        ]
        if self.builder.body is self._top:
            self._turn ^= 1
        else:  # Under control flow, which exchange comes next is not known.
            self.barrier()
        return received
