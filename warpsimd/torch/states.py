"""Checks that a derived backward sees the Python state that its forward call read.

A compiled graph keeps no `ctx` for each call. But autograd numbers each thread's nodes as it makes them,
which is just before their forward runs. So the number of the running node tells which state its call had.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from warpsimd.captured.guards import Guards

MAX_STATES = 64  # A compiled call's backward is refused after more changes than this.


@dataclass
class _Period:
    state: Guards
    first_node: float = math.inf  # It is the least number of a node whose forward had this state.


class _Thread(threading.local):
    last_node: int | None = None


class StateHistory:
    def __init__(self, name: str, state: Guards) -> None:
        self._name, self._periods, self._thread = name, deque([_Period(state)], MAX_STATES), _Thread()

    def note_forward(self, current_state: Callable[[], Guards]) -> None:
        node = torch.autograd._get_sequence_nr() - 1
        if node == self._thread.last_node:  # This call has no backward, or shares the last one's.
            return
        if not (period := self._periods[-1]).state.hold():
            self._periods.append(period := _Period(current_state()))
        self._thread.last_node, period.first_node = node, min(period.first_node, node)

    def save(self, ctx: Any) -> None:
        """An eager call's `ctx` is its node. That is exact even where the numbers of threads overlap."""
        ctx.warpsimd_period = self._periods[-1]

    def check_backward(self) -> None:
        node = torch._C._current_autograd_node()
        number = math.inf if node is None else node._sequence_nr()
        earlier = (x for x in reversed([*self._periods]) if x.first_node <= number)
        period = getattr(node, "warpsimd_period", None) or next(earlier, None)
        if not (period and period.state.hold()):
            changed = f"`{period.state.changed()}`" if period else "Python state"
            raise RuntimeError(
                f"{changed} has changed since {self._name}() read it, so the backward would be that of "
                "another function: make it an argument, or change it after the backward pass"
            )
