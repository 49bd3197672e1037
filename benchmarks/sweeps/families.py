"""Every family that the benchmark sweeps."""

from benchmarks.sweeps import attention, axes, derivatives, jit_rows, matmul, sorting

FAMILIES = [
    jit_rows.JIT_ROWS,
    matmul.HALVES,
    matmul.SINGLES,
    sorting.SORT,
    sorting.TOPK,
    axes.AXES,
    attention.ATTENTION,
    derivatives.DERIVATIVES,
]
