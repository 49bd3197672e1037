"""A function pickles with its source, so Dask can map it over the blocks of an array, in other processes."""

# mypy: allow-untyped-calls
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import warpsimd as ws
from warpsimd import Simd

LONGEST = 8.0


@ws.jit
def clip_length(row: Simd) -> Simd:
    length = (row * row).reduce_sum().sqrt()
    if length > LONGEST:
        row *= LONGEST / length
    return row


def main() -> None:
    x = np.random.default_rng(0).standard_normal((10_000, 64), np.float32)
    blocks = da.from_array(x, chunks=(500, -1))  # a row must stay in one block
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        clipped = blocks.map_blocks(clip_length, dtype=x.dtype).compute()
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(clipped, x * np.minimum(LONGEST / lengths, 1), rtol=1e-5)
    print(f"2 workers clipped {(lengths > LONGEST).sum()} rows of {len(x)}, in {blocks.npartitions} blocks")


if __name__ == "__main__":
    main()
