"""Compiles IR, before layouts, to the host's vector instructions through LLVM. `kernel.py` is the top."""
