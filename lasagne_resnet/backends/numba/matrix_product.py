"""Splits a matrix product between threads. BLAS's own would spin beside the kernels' threads."""

import contextlib
import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .kernels import buffers

MIN_PRODUCTS_PER_THREAD = 2**21  # multiplications that take longer than waking a thread
MAX_SERIAL_BLAS_PRODUCTS = 2**13  # BLAS itself uses one thread for these


@functools.cache
def _get_executor(process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """`process_id` gives a forked child its own threads."""
    return ThreadPoolExecutor(worker_count, "lasagne-resnet-product")


@functools.cache
def _get_blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextlib.contextmanager
def _use_one_blas_thread() -> Iterator[None]:
    """A library that is at 1 is left alone, so overlapping calls still restore its setting."""
    counts = [(lib, count) for lib in _get_blas_libraries() if (count := lib.num_threads) != 1]
    try:
        for library, _ in counts:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in counts:
            library.set_num_threads(count)


def _multiply_part(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    with np.errstate(all="ignore"):  # a setting of each thread
        np.matmul(x, y, out=out)


def _to_blas_layout(x: np.ndarray) -> np.ndarray:
    return x if x.itemsize in x.strides[-2:] and min(x.strides) > 0 else np.ascontiguousarray(x)


def _multiply_in_parts(x: np.ndarray, y: np.ndarray, part_count: int, thread_count: int) -> Any:
    x, y = _to_blas_layout(x), _to_blas_layout(y)
    out = buffers.acquire_buffer((*x.shape[:-1], y.shape[-1]))
    is_stack = x.ndim == 3 and len(x) >= part_count
    axis = 0 if is_stack else -1 if y.shape[-1] > x.shape[-2] else -2
    first, *others = zip(
        [x] * part_count if axis == -1 else np.array_split(x, part_count, axis),
        [y] * part_count if axis == -2 else np.array_split(y, part_count, axis),
        np.array_split(out, part_count, axis),
    )
    executor = _get_executor(os.getpid(), thread_count - 1)
    futures = [executor.submit(_multiply_part, *part) for part in others]
    _multiply_part(*first)
    for future in futures:
        future.result()
    return out


def multiply_matrices(x: np.ndarray, y: np.ndarray, thread_count: int) -> np.ndarray | None:
    """Return `x @ y`, for two float32 matrices or stacks of them, or None if it is too small."""
    product_count = x.size * y.shape[-1]
    if product_count <= MAX_SERIAL_BLAS_PRODUCTS:
        return None
    part_count = min(thread_count, product_count // MIN_PRODUCTS_PER_THREAD)
    with _use_one_blas_thread():
        return x @ y if part_count < 2 else _multiply_in_parts(x, y, part_count, thread_count)
