"""Times implementations of one case in turns, each in a process of its own."""

import dataclasses
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import joblib

from lasagne_resnet.config.architecture import create_imagenet_architecture
from lasagne_resnet.config.options import Options
from lasagne_resnet.config.run import CIFAR10_IMAGE_COUNT, Config, Context, configure

OURS, REFERENCE = "ours", "reference"
# With these, PyTorch keeps its memory between steps, and is at its fastest.
TORCH_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_THRESHOLD_": "1000000000"}
Workload = Callable[[int], Any]  # repeats its work that many times, and waits for the device
Workers = dict[str, ProcessPoolExecutor]
_ENVIRONMENT_LOCK = threading.Lock()
_workload: Workload  # of a worker process


class Case(NamedTuple):
    depth: int = 32
    batch: int = 128
    threads: int = joblib.cpu_count()
    evaluate: bool = False
    weights: str | None = None
    backend: str = "numba"
    precision: str = "float32"
    on_gpu: bool = False
    family: Options = Options()
    imagenet: bool = False  # the ImageNet ResNet of that depth, in place of the recipe's network
    image_size: int = 32
    channels: int = 3
    reference: str | None = None  # the directory of another checkout

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.channels, self.image_size, self.image_size

    @property
    def config(self) -> Config:
        options = dataclasses.replace(self.family, depth=self.depth, batch_size=self.batch)
        if not self.imagenet:
            return configure(options)
        context = Context(init_network=create_imagenet_architecture(self.depth))
        return configure(options, "", min(40 * self.batch, CIFAR10_IMAGE_COUNT), context)


def create_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _prepare(create_workload: Callable[..., Workload], *arguments: Any) -> None:
    global _workload
    _workload = create_workload(*arguments)
    _workload(5)


def _time_workload(count: int) -> float:
    start_time = time.perf_counter()
    _workload(count)
    return (time.perf_counter() - start_time) / count


def start_worker(create_workload: Callable[..., Workload], name: str, *arguments: Any) -> Any:
    """Return a process that holds `create_workload(name, *arguments)`, warmed up."""
    with _ENVIRONMENT_LOCK:  # the allocator reads its settings as the process starts
        for variable, value in TORCH_ALLOCATOR.items():
            os.environ.pop(variable, None)
            if name not in (OURS, REFERENCE):
                os.environ[variable] = value
        worker = create_process()
        future = worker.submit(_prepare, create_workload, name, *arguments)
    future.result()
    return worker


def measure(workers: Workers, count: int, round_count: int) -> dict[str, float]:
    """The median seconds for one of `count` repetitions. It ends the workers."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    for _ in range(round_count):
        for name, worker in workers.items():
            time.sleep(0.05)  # for the previous worker's threads to stop spinning
            times[name].append(worker.submit(_time_workload, count).result())
    for worker in workers.values():
        worker.shutdown()
    return {name: statistics.median(values) for name, values in times.items()}


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(cells)
    print_row(["---"] * len(cells))
