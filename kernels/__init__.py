"""The home of library kernels, which use only the public API. It exports nothing yet."""

if __name__ != "warpsimd.kernels":  # a second copy under another name would have distinct classes
    raise ImportError("import this package as warpsimd.kernels")
