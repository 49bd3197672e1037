"""The host's time for one warm call, on arrays so small that the GPU keeps up."""

import statistics
import timeit

import cupy as cp

from examples.bias_relu import bias_relu
from examples.saxpy import saxpy
from examples.softmax import softmax

NAME = "warm launch"


def launch_cost() -> dict[str, str]:
    x, y, out = cp.ones((3, 1024), cp.float32)
    calls = {
        "kernel": lambda: saxpy[4](2.0, x, y, out),
        "jit": lambda: softmax(x),
        "elementwise": lambda: bias_relu(x, y),
        "jit, fully checked": lambda: softmax(x=x),  # a call by keyword is not replayed
        "cupy.add": lambda: cp.add(x, y),
    }
    seconds = {name: statistics.median(timeit.repeat(call, number=500)) / 500 for name, call in calls.items()}
    return {"Workload": NAME, **{f"{name} µs": f"{time * 1e6:.1f}" for name, time in seconds.items()}}
