"""Stands in for CUDA under the real CuPy and torch, so that the host's side of a launch runs with no GPU.

Memory is the host's, and kernels run as on the "lowered" backend, from the bytes of their parameters. A
stream does nothing until it is waited for, so work on the wrong one gives a wrong result. CuPy's own kernels
cannot run.
"""
