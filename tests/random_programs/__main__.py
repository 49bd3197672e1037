"""Compares many random programs with plain Python: python -m tests.random_programs --help"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import islice

from .generator import PROGRAMS_PER_KERNEL
from .kinds import KINDS, batches_of_kind
from .runner import check_batch, prepare_worker

MAX_FAILURES = 40  # The run stops here, since after one crash on a GPU every later launch fails too.
MAX_PROCESSES = 16  # Each takes memory on the GPU, and a container may count cores that it cannot use.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=2000, help="rounded out to whole batches")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kind", choices=KINDS, help="run only programs of this kind")
    parser.add_argument("--backends", default="cuda", metavar="emulator,lowered,cpu,cuda")
    parser.add_argument("--compile-for", default="", metavar="sm_80,sm_90", help="with NVRTC, as well")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count(), MAX_PROCESSES))
    options = parser.parse_args()

    end = options.first_seed + options.programs
    numbers = range(options.first_seed // PROGRAMS_PER_KERNEL, -(-end // PROGRAMS_PER_KERNEL))
    if options.kind:
        numbers = [*islice(batches_of_kind(options.kind, numbers[0] * PROGRAMS_PER_KERNEL), len(numbers))]
    archs = [*filter(None, options.compile_for.split(","))]
    start, failed, context = time.monotonic(), 0, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.processes, context, prepare_worker) as pool:
        jobs = [pool.submit(check_batch, number, options.backends.split(","), archs) for number in numbers]
        for done, job in enumerate(as_completed(jobs), 1):
            failed += len(reports := job.result())
            if reports or done % 10 == 0 or done == len(jobs):
                progress = f"{done * PROGRAMS_PER_KERNEL} programs compared on {options.backends}"
                seconds = time.monotonic() - start
                print(*reports, f"{progress}, {failed} failures, {seconds:.0f} s", sep="\n", flush=True)
            if failed >= MAX_FAILURES:
                pool.shutdown(cancel_futures=True)
                break
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
