"""From IR to a cubin: lowering, the CUDA printer and NVRTC. It knows the IR, and nothing above it."""

if __name__ != "warpsimd.codegen":  # a second copy under another name would have distinct classes
    raise ImportError("import this package as warpsimd.codegen")
