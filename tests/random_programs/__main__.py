"""Compares many random programs with plain Python: PYTHONPATH=tests python -m random_programs --help"""

import argparse
import gc
import multiprocessing
import os
import sys
import time
from functools import partial

from .generator import PROGRAMS_PER_KERNEL
from .runner import check_kernel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000, help="rounded out to whole kernels")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--backends", default="cuda", metavar="emulator,lowered,cuda")
    parser.add_argument("--compile-for", default="", metavar="sm_80,sm_90", help="with NVRTC, as well")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()

    end = options.first_seed + options.programs
    kernels = range(options.first_seed // PROGRAMS_PER_KERNEL, -(-end // PROGRAMS_PER_KERNEL))
    archs = [*filter(None, options.compile_for.split(","))]
    check = partial(check_kernel, backends=options.backends.split(","), compile_for=archs)
    start, failed = time.monotonic(), 0
    with multiprocessing.get_context("spawn").Pool(options.processes, gc.set_threshold, [50_000]) as pool:
        for done, reports in enumerate(pool.imap_unordered(check, kernels), 1):
            failed += len(reports)
            if reports or done % 10 == 0 or done == len(kernels):
                progress = f"{done * PROGRAMS_PER_KERNEL} programs compared on {options.backends}"
                seconds = time.monotonic() - start
                print(*reports, f"{progress}, {failed} failures, {seconds:.0f} s", sep="\n", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
