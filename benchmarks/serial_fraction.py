"""Measures the fraction of a training step that is outside the parallel kernels.

python benchmarks/serial_fraction.py [--depth 32] [--batch 128] [--optimiser adam] [--recipe NAME]
"""

import argparse
import dataclasses
import time
import timeit
from typing import Any

import speed
from harness import OURS, print_heading, print_row

from lasagne_resnet.backends.numba.kernels import scheduler, threads


def record_parallel_seconds() -> list[float]:
    """Return a list that receives the duration of each later interval with a parallel job queued.

    If the queue runs empty between two submissions, that whole interval counts as serial.
    """
    durations, submit_rows, state = [], scheduler.submit_rows, threads._pool.state
    last_time = time.perf_counter()

    def submit_timed(*arguments: Any) -> None:
        nonlocal last_time
        if state[scheduler.CURRENT] == state[scheduler.SUBMITTED]:
            last_time = time.perf_counter()
        submit_rows(*arguments)
        start_time, last_time = last_time, time.perf_counter()
        is_parallel = threads._pool.row[1] > 1  # the thread count of the last job
        durations.append((last_time - start_time) * is_parallel)

    scheduler.submit_rows = submit_timed
    return durations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    speed.add_case_arguments(parser)
    parser.add_argument("--optimiser")
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()
    args.family = dataclasses.replace(args.family, optimiser=args.optimiser)
    case = speed.parse_case(args)
    train = speed.create_workload(OURS, case)
    train(3)
    durations = record_parallel_seconds()
    seconds = timeit.timeit(lambda: train(args.steps), number=1)
    serial_seconds = seconds - sum(durations)
    print_heading("work", "step, ms", "serial, ms", "serial fraction")
    cells = [f"{1e3 * value / args.steps:.1f}" for value in (seconds, serial_seconds)]
    print_row([speed.describe_case(case), *cells, f"{serial_seconds / seconds:.1%}"])


if __name__ == "__main__":
    main()
