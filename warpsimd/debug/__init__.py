"""Finding a kernel's bugs and costs on the CPU."""
