"""The blog's training loop."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backends import run_steps
from ..compat import theano
from ..datasets.minibatches import Minibatch, iterate_minibatches
from ..datasets.transforms import augment

Preprocess = Callable[[np.ndarray], np.ndarray]
_EPOCH_COUNTERS: weakref.WeakKeyDictionary[Any, Iterator[int]] = weakref.WeakKeyDictionary()


def train_epoch(
    X: Any,
    y: Any,
    train_fn: Callable[..., Any],
    batch_size: int = 128,
    seed: int | None = None,
    epoch: int | None = None,
    preprocess: Preprocess = np.asarray,
    batches: slice = slice(None),
    augmentation: str = "crop",
) -> float:
    """Train on every image once, in a new order, and return the mean cost per image.

    Each batch, the last short one included, goes through `preprocess`, `crop` or another
    augmentation, then `train_fn`, which returns the cost, or a list that starts with it.
    With a `seed`, order and crops depend only on it and `epoch`, which by default counts the calls
    with this `train_fn`. `X` and `y` may be h5py datasets.
    """
    if len(X) != len(y):
        raise ValueError(f"{len(X)} images but {len(y)} labels")
    if epoch is None:
        owner = getattr(train_fn, "__self__", train_fn)  # a bound method is new at each access
        epoch = next(_EPOCH_COUNTERS.setdefault(owner, itertools.count()))
    y, sizes = np.asarray(y), []

    def generate_batches() -> Iterator[list[np.ndarray]]:
        for batch in iterate_minibatches(len(X), batch_size, augmentation, seed, epoch, batches):
            sizes.append(len(batch.indices))
            yield _cast_arguments(train_fn, *load_batch(X, y, batch, preprocess, augmentation))

    costs = [float(cost) for cost, *_ in run_steps(train_fn, generate_batches())]
    return float(np.average(costs, weights=sizes)) if costs else float("nan")


def load_batch(
    X: Any, y: np.ndarray, batch: Minibatch, preprocess: Preprocess, augmentation: str
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and labels of one step."""
    if isinstance(X, np.ndarray):
        inputs = preprocess(X[batch.indices])
    else:
        unique_indices, order = np.unique(batch.indices, return_inverse=True)  # as h5py requires
        inputs = preprocess(X[unique_indices][order])
    return augment(inputs, augmentation, batch.rng, batch.planned_flips), y[batch.indices]


def _cast_arguments(train_fn: Any, *arguments: np.ndarray) -> list[np.ndarray]:
    """Theano itself rejects float64 images and int64 labels where it expects 32 bits."""
    if not isinstance(train_fn, theano.compile.Function):
        return list(arguments)
    return [
        array.astype(container.type.dtype, casting="same_kind", copy=False)
        for array, container in zip(arguments, train_fn.input_storage)
    ]
