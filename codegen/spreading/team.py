"""The warps that share a row, and how they combine what each has found."""

from collections.abc import Sequence
from functools import partial

from warpsimd.codegen.spreading.plan import Plan
from warpsimd.ir.builder import Builder
from warpsimd.ir.combiners import combine
from warpsimd.ir.dtypes import BOOL, U32, DType, unsigned
from warpsimd.ir.hardware import WARP_SIZE
from warpsimd.ir.math.terms import Emitter, Term
from warpsimd.ir.nodes import ALWAYS, Constant, Grid, Shared, Value
from warpsimd.ir.semantics.folds import Fold, is_order_free
from warpsimd.ir.semantics.values import next_power_of_two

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
        if plan.blocks > 1:  # Nothing may be sent to a block until it is ready.
            builder.emit_all("barrier", ALWAYS, cluster="open")

    def term(self, x: Value | int) -> Term:
        return Term(x if isinstance(x, Value) else Constant.scalar(x), Emitter(self.builder.emit))

    def barrier(self) -> None:
        self.builder.emit_all("barrier", ALWAYS, **({"cluster": "sync"} if self.plan.blocks > 1 else {}))

    def combine(self, fold: Fold, low: Item, high: Item) -> Item:
        combined = combine(fold, self.builder.emit, low, high)
        width = max(x.type.width or 0 for x in (*low, *high))
        # A user's function may give a scalar, or hand on one that it was given.
        return [self.splat(x, width) if width and not x.type.width else x for x in combined]

    def in_halves(self, fold: Fold, items: Sequence[Item], identities: Item) -> Item:
        """Folds the upper half of some vectors onto the lower, as if they were padded to a power of two."""
        while len(items) > 1:
            half = next_power_of_two(len(items)) // 2
            unpaired = items[len(items) - half : half]
            if not isinstance(fold, str):  # A user's identity need not leave the bits alone.
                unpaired = [self.combine(fold, x, identities) for x in unpaired]
            items = [*map(partial(self.combine, fold), items, items[half:]), *unpaired]
        return items[0]

    def reduce(self, fold: Fold, pieces: Item, identities: Item) -> Item:
        """Returns the scalars that the pieces of all the warps reduce to."""
        emit_all = self.builder.emit_all
        if is_order_free(fold, pieces[0].type.dtype):
            own = emit_all("reduce", *pieces, *identities, fold=fold)
            return emit_all("reduce", *self.gather([own], identities), *identities, fold=fold)
        # The first few warps each fold some columns of the block's pieces, and then all warps fold the rest.
        piece, warps = self.plan.piece, self.plan.warps
        stages = [
            self._buffer("pieces", field, _in_memory(x.type.dtype), warps * piece)
            for field, x in enumerate(pieces)
        ]
        for stage, x in zip(stages, pieces, strict=True):
            self._store(stage, self.warp * piece, x)
        emit_all("barrier", ALWAYS)
        columns, totals = max(piece // warps, WARP_SIZE), self._mailboxes(pieces, self.plan.blocks * piece)

        def fold_columns() -> tuple[()]:
            first = self.warp * columns
            rows = [
                [
                    self._load(stage, first + warp * piece, columns, x)
                    for stage, x in zip(stages, identities, strict=True)
                ]
                for warp in range(warps)
            ]
            folded = self.in_halves(fold, rows, identities)
            for total, x in zip(totals, folded, strict=True):
                self._store(total, self.block * piece + first, x)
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
                self._store(mailbox, self.rank + strip * self.size, x)
        return self._receive(mailboxes, fills, (count or len(items)) * self.size)

    def splat(self, scalar: Value, width: int) -> Value:
        return self.builder.emit("splat", scalar, shape=(width,))

    def _buffer(
        self, name: str, key: object, dtype: DType, length: int, channel: int | None = None
    ) -> Shared:
        buffer = Shared(dtype, [length], self.builder.where, scope="block" if channel is None else "cluster")
        buffer.name, buffer.channel = name, channel
        return self._buffers.setdefault((name, key, dtype, length), buffer)

    def _mailboxes(self, fields: Item, length: int) -> list[Shared]:
        """Exchanges take turns with two sets, so that none overwrites what a slow warp has yet to read."""
        channel = self._turn if self.plan.blocks > 1 else None
        return [
            self._buffer("totals", (self._turn, i), _in_memory(x.type.dtype), length, channel)
            for i, x in enumerate(fields)
        ]

    def _load(self, buffer: Shared, offset: Term, width: int, fill: Value) -> Value:
        window = offset.value, Constant.scalar(1), Constant.scalar(min(width, buffer.shape[0]))
        words = self.builder.emit("load", ALWAYS, buffer, *window, self.splat(self._as_word(fill), width))
        if (dtype := fill.type.dtype) == buffer.type.dtype:
            return words
        bits = self.term(words).cast(unsigned(dtype))
        return (bits > 0 if dtype == BOOL else bits.apply("bitcast", bits, dtype=dtype)).value

    def _store(self, buffer: Shared, offset: Term, x: Value) -> None:
        window = offset.value, Constant.scalar(1), Constant.scalar(x.type.width or 1)
        self.builder.emit_all("store", ALWAYS, buffer, *window, self._as_word(x))

    def _as_word(self, x: Value) -> Value:
        if (dtype := x.type.dtype) == _in_memory(dtype):
            return x
        return (self.term(x) if dtype == BOOL else self.term(x).to_bits()).cast(U32).value

    def _receive(self, mailboxes: list[Shared], fills: Item, width: int) -> Item:
        if self.plan.blocks > 1:  # It is enough to wait for the bytes, which is far quicker than a barrier.
            expected = sum(x.shape[0] * x.type.dtype.itemsize for x in mailboxes)
            self.builder.emit_all("barrier", ALWAYS, cluster="receive", arguments=(self._turn, expected))
        else:
            self.barrier()
        received = [
            self._load(x, self.term(0), width, fill) for x, fill in zip(mailboxes, fills, strict=True)
        ]
        if self.builder.body is self._top:
            self._turn ^= 1
        else:  # Under control flow, which exchange comes next is not known.
            self.barrier()
        return received


def _in_memory(dtype: DType) -> DType:
    """One block can send another nothing narrower than a word."""
    return dtype if dtype.itemsize >= 4 else U32
