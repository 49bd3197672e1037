"""Checks and times warpsimd beside its peers. Run it with `python -m benchmarks`."""
