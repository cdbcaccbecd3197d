"""Trains any network on any dataset, as a `Config` says. It reads no file and prints nothing."""

import collections
import itertools
import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..backends import Backend, run_steps
from ..compat import lasagne
from ..config.resizing import Resizing
from ..config.run import Config
from ..config.schedules import compute_learning_rate
from ..datasets import Dataset, compute_pixel_mean, compute_pixel_std
from ..datasets.minibatches import Minibatch, iterate_minibatches
from ..errors import ResNetError
from ..inference.metrics import Metrics, compute_metrics
from ..inference.model import Model
from ..nn.builder import NetworkBuilder
from ..nn.whitening import WhiteningLayer
from ..serialization.records import Epoch, Progress, get_lowest_precision
from .events import EpochFinished, EventHandler, StepFinished
from .inputs import create_input_pipeline
from .memory import check_memory
from .objective import compile_step
from .statistics import estimate_statistics

RECENT_STEP_COUNT = 20  # the span of the moving average that ends the warm-up
STATISTICS_BATCH_COUNT = 50
WHITENING_VALUE_COUNT = 2**22  # of the first training images


class DivergenceError(ResNetError):
    pass


class _Interrupted(Exception):
    pass


def _choose_normalization(
    config: Config, images: np.ndarray, initial_model: Model | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The mean and std of the initial weights where they apply, or else those of `images`."""
    shape = images.shape[1:]
    if initial_model and initial_model.mean.shape == shape:
        return initial_model.mean, initial_model.std
    if initial_model and initial_model.std is not None and config.crop_fraction:
        # ImageNet's are constant in each channel. For greyscale, the channels are averaged.
        mean, std = (
            np.full(shape, np.resize(values[:, 0, 0], 3).reshape(shape[0], 1, 1, -1).mean(axis=3))
            for values in (initial_model.mean, initial_model.std)
        )
        return mean, std
    mean = compute_pixel_mean(images) * (config.preprocessing != "none")
    return mean, compute_pixel_std(images) if config.preprocessing == "std_norm" else None


class Trainer:
    """Set `stop_requested` to end `train` early, in a state from which it resumes exactly.

    With `reestimates_statistics`, batch norm's statistics are measured after the last step. Moving
    averages lag behind the weights unless the schedule ends with many steps at a low rate.
    `initial_model` supplies the preprocessing of weights that are fine-tuned.
    """

    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        build_network: NetworkBuilder,
        backend: Backend,
        reestimates_statistics: bool = False,
        initial_model: Model | None = None,
    ) -> None:
        self.config, self.dataset = config, dataset
        self.reestimates_statistics = reestimates_statistics and not (
            config.freeze or config.freezes_statistics
        )
        self.X_train, self.X_val = np.split(dataset.train_images, [config.training_images])
        self.y_train, self.y_val = np.split(dataset.train_labels, [config.training_images])
        mean, std = _choose_normalization(config, self.X_train, initial_model)
        resizing = Resizing(config.crop_fraction, config.interpolation, mean.shape[-1])
        self.model = Model(
            build_network, mean, std, dataset.class_names, backend, config.seed, resizing
        )
        for layer in lasagne.layers.get_all_layers(self.model.network):
            if isinstance(layer, WhiteningLayer):
                sample = self.X_train[: WHITENING_VALUE_COUNT // mean.size + 1]
                layer.fit(self.model.normalize_pixels(sample))
        if not backend.gpu:
            check_memory(self.model.network, config.batch_size)
        self.pipeline = create_input_pipeline(
            self.X_train, self.y_train, self.model, config, dataset.uncropped_images
        )
        self.step = compile_step(config, self.model, self.pipeline)
        self.progress = Progress()
        self.history: list[Epoch] = []
        self.test_metrics: Metrics | None = None  # once the run is finished
        self.stop_requested = threading.Event()
        self._last_time = time.perf_counter()

    def train(self, stop_step: int, on_event: EventHandler = lambda event: None) -> None:
        """Train up to the total step count `stop_step`. After the last step, evaluate on test."""
        config = self.config
        try:
            while len(self.history) < config.epochs and not self.stop_requested.is_set():
                self._last_time = time.perf_counter()
                epoch_end = config.get_epoch_end(len(self.history))
                self._train_epoch(min(stop_step, epoch_end), on_event)
                if self.progress.steps < epoch_end:
                    return
                self._finish_epoch()
                on_event(EpochFinished(len(self.history), config.epochs, self.history[-1]))
            if len(self.history) == config.epochs:
                self.test_metrics = self._evaluate(
                    self.dataset.test_images, self.dataset.test_labels
                )
        except _Interrupted:
            self._update_elapsed_time()

    def _iterate_minibatches(self, epoch_index: int, batches: slice) -> Iterator[Minibatch]:
        config = self.config
        for batch in iterate_minibatches(
            len(self.X_train), config.batch_size, config.augmentation, config.seed,
            epoch_index, batches,
        ):  # fmt: skip
            if self.stop_requested.is_set():
                return
            yield batch

    def _train_epoch(self, stop_step: int, on_event: EventHandler) -> None:
        """The steps of the current epoch that remain before `stop_step`."""
        first_step = len(self.history) * self.config.steps_per_epoch
        remaining = slice(self.progress.steps - first_step, max(stop_step - first_step, 0))
        batches = self._iterate_minibatches(len(self.history), remaining)
        # Each step's accuracy decides whether the warm-up ends, so those cannot run ahead.
        while self._is_warming_up and (batch := next(batches, None)):
            self._take_steps([batch], on_event)
        self._take_steps(batches, on_event)

    @property
    def _is_warming_up(self) -> bool:
        return self.progress.recent_accuracy < self.config.warm_up_until_accuracy

    def _take_steps(self, batches: Iterable[Minibatch], on_event: EventHandler) -> None:
        max_rate = self.config.warm_up_rate if self._is_warming_up else math.inf
        pending: collections.deque[tuple[int, float]] = collections.deque()

        def generate_arguments(first_step: int) -> Iterator[list[Any]]:
            for step, batch in enumerate(batches, first_step):
                rate = min(compute_learning_rate(step, self.config), max_rate)
                pending.append((len(batch.indices), rate))
                yield [*self.pipeline.get_arguments(batch), np.float32(rate)]

        for outputs in run_steps(self.step.function, generate_arguments(self.progress.steps)):
            loss, data_loss, correct = map(float, outputs)
            self._accumulate_metrics(loss, data_loss, round(correct), *pending.popleft())
            on_event(StepFinished(self.progress.steps))
        self._update_elapsed_time()

    def _accumulate_metrics(
        self, loss: float, data_loss: float, correct: int, image_count: int, rate: float
    ) -> None:
        before = self.progress
        if not math.isfinite(loss):
            raise DivergenceError(f"the loss became {loss} at step {before.steps + 1}")
        recent_accuracy = before.recent_accuracy
        if self._is_warming_up:
            recent_accuracy += (correct / image_count - recent_accuracy) / RECENT_STEP_COUNT
        self.progress = before._replace(
            steps=before.steps + 1,
            recent_accuracy=recent_accuracy,
            images=before.images + image_count,
            loss_sum=before.loss_sum + loss * image_count,
            cross_entropy_sum=before.cross_entropy_sum + data_loss * image_count,
            correct=before.correct + correct,
            rate=rate,
            precision=get_lowest_precision([before.precision, self.model.backend.precision]),
        )

    def _update_elapsed_time(self) -> None:
        now = time.perf_counter()
        seconds = self.progress.seconds + now - self._last_time
        self.progress, self._last_time = self.progress._replace(seconds=seconds), now

    def _raise_if_stopped(self) -> None:
        if self.stop_requested.is_set():
            raise _Interrupted

    def _evaluate(self, images: np.ndarray, labels: np.ndarray) -> Metrics:
        self._raise_if_stopped()
        return compute_metrics(self.model, images, labels, self._raise_if_stopped)

    def _finish_epoch(self) -> None:
        config, dataset = self.config, self.dataset
        if self.reestimates_statistics and self.progress.steps == config.total_steps:
            full_batches = self._iterate_minibatches(
                config.epochs, slice(len(self.X_train) // config.batch_size)
            )
            batches = itertools.islice(full_batches, STATISTICS_BATCH_COUNT)
            estimate_statistics(self.model, self.pipeline, batches)
        validation_accuracy = self._evaluate(self.X_val, self.y_val).accuracy
        test_accuracy = math.nan
        if config.tests_each_epoch or (config.tests_without_validation and not len(self.X_val)):
            test_accuracy = self._evaluate(dataset.test_images, dataset.test_labels).accuracy
        self._update_elapsed_time()
        progress = self.progress
        self.history.append(
            Epoch(
                steps=progress.steps,
                loss=progress.loss_sum / progress.images,
                accuracy=progress.correct / progress.images,
                validation_accuracy=validation_accuracy,
                test_accuracy=test_accuracy,
                rate=progress.rate,
                seconds=progress.seconds,
                backend=self.model.backend.name,
                precision=progress.precision,
                cross_entropy=progress.cross_entropy_sum / progress.images,
            )
        )
        self.progress = Progress(progress.steps, progress.recent_accuracy)
