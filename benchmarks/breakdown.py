"""Profiles a training step by component, relative to the machine's matrix-product throughput.

python benchmarks/breakdown.py [--depth 32] [--batch 128] [--recipe NAME] [--block NAME]
"""

import argparse
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
import speed

from lasagne_resnet.backends.numba import linker
from lasagne_resnet.backends.numba.kernels.layout import Layout
from lasagne_resnet.backends.numba.kernels.simd import VECTOR_WIDTH
from lasagne_resnet.backends.numba.kernels.threads import run_queued_jobs
from lasagne_resnet.backends.numba.kernels.unit import Unit
from lasagne_resnet.config.options import Options

seconds: dict[str, float] = defaultdict(float)
flop_counts: dict[str, float] = defaultdict(float)


def add_timer(owner: Any, name: str, get_label: Callable[..., str]) -> None:
    """Add the duration of each call of `owner.name` to `seconds[get_label(*arguments)]`."""
    function = getattr(owner, name)

    def run_timed(*arguments: Any, **keywords: Any) -> Any:
        run_queued_jobs()  # so no Python overlaps the kernels, and a step takes slightly longer
        start_time = time.perf_counter()
        result = function(*arguments, **keywords)
        run_queued_jobs()
        seconds[get_label(*arguments)] += time.perf_counter() - start_time
        return result

    setattr(owner, name, run_timed)


def add_kernel_timer() -> None:
    """Time each pass of a unit, and count the FLOP of its matrix products."""

    def count_flops(unit: Unit, kernel: Any, layout: Layout, *_: Any) -> str:
        plan, position_count = layout.plan, layout.out_shape[0] * layout.plan.positions_per_image
        method = "Winograd" if plan.is_winograd else "direct {}x{}".format(*unit.filter_shape[2:])
        label = f"{method}, {plan.input_count} to {plan.output_count} channels"
        if not plan.filter_size:
            label = "units without filters"
        product_count = 1 + (plan.is_backward and plan.channel_count >= VECTOR_WIDTH)
        flop_counts[label] += 2 * VECTOR_WIDTH * product_count * position_count * plan.product_count
        return label

    add_timer(Unit, "_run_pass", count_flops)


def measure_peak_flops(size: int) -> float:
    matrix = np.ones((size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("depth", "batch", "threads"):
        parser.add_argument("--" + name, type=int, default=getattr(harness.Case(), name))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--matrix-size", type=int, default=2048, help="for the peak throughput")
    parser.add_argument("--recipe")
    parser.add_argument("--block")
    args = parser.parse_args()
    family = Options(**{k: v for k in ("recipe", "block") if (v := getattr(args, k))})
    case = harness.Case(args.depth, args.batch, args.threads, family=family)
    peak_flops = measure_peak_flops(args.matrix_size)

    train = speed.create_workload(harness.OURS, case)
    train(3)
    add_kernel_timer()
    add_timer(Unit, "__init__", lambda *_: "units")
    add_timer(Unit, "backward", lambda *_: "units")
    add_timer(linker.Program, "__call__", lambda *_: "function")
    total_seconds = timeit.timeit(lambda: train(args.steps), number=1)

    function_seconds, unit_seconds = seconds.pop("function"), seconds.pop("units")
    seconds["Python and reductions around the units"] = unit_seconds - sum(seconds.values())
    seconds["pooling, dense layer, loss, update"] = function_seconds - unit_seconds
    seconds["training loop"] = total_seconds - function_seconds
    seconds["whole step"], flop_counts["whole step"] = total_seconds, sum(flop_counts.values())
    print(f"Matrix product, on every core: {peak_flops / 1e9:.0f} GFLOP/s")
    harness.print_heading("part", "ms", "fraction of that throughput")
    for label, duration in seconds.items():
        fraction = f"{flop_counts[label] / duration / peak_flops:.0%}" if flop_counts[label] else ""
        harness.print_row([label, f"{1e3 * duration / args.steps:.1f}", fraction])


if __name__ == "__main__":
    main()
