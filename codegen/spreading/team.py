"""The warps that share a row, and how they combine what each has found."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    """Emits the exchanges through shared memory. Every warp of a block or a cluster must reach each."""

    def __init__(self, builder: Builder, plan: Plan) -> None:
        self.builder, self.plan, self.size = builder, plan, plan.warps * plan.blocks
        self.grid, self._top = Grid.unknown(1, plan.warps), builder.body
        block, self.warp = self.term(self.grid.block_id[0]), self.term(self.grid.warp_in_block)
        self.row, self.block = block >> (plan.blocks.bit_length() - 1), block & (plan.blocks - 1)
        self.rank = self.warp * plan.blocks + self.block  # This warp's piece comes at this place in a strip.
        self._member = block & (plan.cluster - 1)  # the block's number in its cluster
        self._buffers: dict[tuple[object, ...], Shared] = {}
        self._turn = 0
        if plan.cluster > 1:  # Nothing may be sent to a block until it is ready.
            builder.emit_all("barrier", ALWAYS, cluster="open")

    def term(self, x: Value | int) -> Term:
        return Term(x if isinstance(x, Value) else Constant.scalar(x), Emitter(self.builder.emit))

    @contextmanager
    def for_each_row(self) -> Iterator[None]:
        """Lets the exchanges in a loop's body take turns. An odd number gets one more, to end as it began."""
        self._top = self.builder.body
        yield
        if self._turn:
            self.gather([[ALWAYS]], [ALWAYS])

    def barrier(self) -> None:
        self.builder.emit_all("barrier", ALWAYS, **({"cluster": "sync"} if self.plan.cluster > 1 else {}))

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
        piece, length = self.plan.piece, self.plan.cluster * self.plan.piece
        totals = self._mailboxes(pieces, length, "folded")
        self.fold_block(fold, pieces, identities, [(x, self._member * piece) for x in totals])
        if self.plan.cluster > 1:
            # Receiving the totals already shows that the pieces were read, but compute-sanitizer's racecheck
            # cannot see that. The warps would be waiting anyway.
            self.builder.emit_all("barrier", ALWAYS)
        return emit_all(
            "reduce", *self._receive(totals, identities, length, is_folded=True), *identities, fold=fold
        )

    def fold_block(
        self, fold: Fold, pieces: Item, identities: Item, places: list[tuple[Value, Term]]
    ) -> None:
        """Folds the pieces of the block's warps into one, and stores each field at a buffer and an offset."""
        piece, warps = self.plan.piece, self.plan.warps
        stages = [
            self._buffer("pieces", i, in_memory(x.type.dtype), warps * piece) for i, x in enumerate(pieces)
        ]
        for stage, x in zip(stages, pieces, strict=True):
            self.store(stage, self.warp * piece, x)
        self.builder.emit_all("barrier", ALWAYS)
        columns = max(piece // warps, WARP_SIZE)  # The first few warps each take this many.

        def of_warp(warp: int) -> Item:
            first = self.warp * columns + warp * piece
            return [self.load(x, first, columns, fill) for x, fill in zip(stages, identities, strict=True)]

        def fold_columns() -> None:
            folded = self.in_halves(fold, [*map(of_warp, range(warps))], identities)
            for (buffer, start), x in zip(places, folded, strict=True):
                self.store(buffer, start + self.warp * columns, x)

        self.builder.branch((self.warp < piece // columns).value, fold_columns, lambda: ())

    def gather(self, items: Sequence[Item], fills: Item, count: int | None = None) -> Item:
        """Given this warp's scalars for some strips, returns those of all warps, in the order of the row.

        The result is padded with `fills` to `count` strips.
        """
        cluster, warps = self.plan.cluster, self.plan.cluster * self.plan.warps
        length = len(items) * warps
        mailboxes = self._mailboxes(fills, length)
        for strip, item in enumerate(items):
            for mailbox, x in zip(mailboxes, item, strict=True):
                self.store(mailbox, self.warp * cluster + self._member + strip * warps, x)
        return self._receive(mailboxes, fills, (count or len(items)) * warps)

    def splat(self, scalar: Value, width: int) -> Value:
        return self.builder.emit("splat", scalar, shape=(width,))

    def _buffer(
        self, name: str, key: object, dtype: DType, length: int, channel: int | None = None
    ) -> Shared:
        buffer = Shared(dtype, [length], self.builder.where, scope="block" if channel is None else "cluster")
        buffer.name, buffer.channel = name, channel
        return self._buffers.setdefault((name, key, dtype, length), buffer)

    def _mailboxes(self, fields: Item, length: int, name: str = "totals") -> list[Shared]:
        """Exchanges take turns with two sets, so that none overwrites what a slow warp has yet to read."""
        channel = self._turn if self.plan.cluster > 1 else None
        return [
            self._buffer(name, (self._turn, i), in_memory(x.type.dtype), length, channel)
            for i, x in enumerate(fields)
        ]

    def load(self, buffer: Value, offset: Term, width: int, fill: Value) -> Value:
        length = min(width, buffer.shape[0]) if isinstance(buffer, Shared) else width
        window = offset.value, Constant.scalar(1), Constant.scalar(length)
        words = self.builder.emit("load", ALWAYS, buffer, *window, self.splat(self._as_word(fill), width))
        if (dtype := fill.type.dtype) == words.type.dtype:
            return words
        bits = self.term(words).cast(unsigned(dtype))
        return (bits > 0 if dtype == BOOL else bits.apply("bitcast", bits, dtype=dtype)).value

    def store(self, buffer: Value, offset: Term, x: Value) -> None:
        window = offset.value, Constant.scalar(1), Constant.scalar(x.type.width or 1)
        self.builder.emit_all("store", ALWAYS, buffer, *window, self._as_word(x))

    def _as_word(self, x: Value) -> Value:
        if (dtype := x.type.dtype) == in_memory(dtype):
            return x
        return (self.term(x) if dtype == BOOL else self.term(x).to_bits()).cast(U32).value

    def _receive(self, mailboxes: list[Shared], fills: Item, width: int, is_folded: bool = False) -> Item:
        if self.plan.cluster > 1:  # It is enough to wait for the bytes, which is far quicker than a barrier.
            expected = sum(x.shape[0] * x.type.dtype.itemsize for x in mailboxes)
            self.builder.emit_all("barrier", ALWAYS, cluster="receive", arguments=(self._turn, expected))
        else:
            self.barrier()
        received = [self.load(x, self.term(0), width, fill) for x, fill in zip(mailboxes, fills, strict=True)]
        if self.builder.body is self._top:
            self._turn ^= 1
        elif self.plan.cluster > 1 or not is_folded:
            # Under control flow, the next exchange may reuse these mailboxes. Within one block, those of an
            # ordered fold are safe without this, as `fold_block` has a barrier before it writes them.
            self.barrier()
        return received


def in_memory(dtype: DType) -> DType:
    """One block can send another nothing narrower than a word."""
    return dtype if dtype.itemsize >= 4 else U32
