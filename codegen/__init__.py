"""Turns IR into a cubin, or into code for the host. It imports the IR, and nothing above that."""

if __name__ != "warpsimd.codegen":  # A second copy under another name would have distinct classes.
    raise ImportError("import this package as warpsimd.codegen")
