"""Where a step's batch is assembled: on the host with NumPy, or on the backend's device."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..compat import T, theano
from ..config.run import Config
from ..datasets.minibatches import Minibatch
from ..datasets.transforms import AUGMENTATIONS, apply_cutout, draw_cutout_centers, standardize
from ..inference.model import Model
from .loop import load_batch


class InputPipeline(Protocol):
    variables: list[Any]  # the inputs of a compiled function
    images: Any  # the network's input, as an expression of `variables`
    labels: Any  # likewise

    def get_arguments(self, batch: Minibatch) -> Sequence[np.ndarray]: ...


class HostPipeline:
    """The classic path: the blog's `crop`, and a transfer of each batch."""

    def __init__(self, X: Any, y: np.ndarray, model: Model, config: Config) -> None:
        self.X, self.y, self.model, self.config = X, y, model, config
        self.images, self.labels = model.input_var, T.ivector("labels")
        self.variables = [self.images, self.labels]

    def get_arguments(self, batch: Minibatch) -> Sequence[np.ndarray]:
        config, shape = self.config, self.model.mean.shape[1:]
        inputs, labels = self._load_batch(batch)
        if config.cutout:
            centers = draw_cutout_centers(batch.rng, len(inputs), shape)
            inputs = apply_cutout(inputs, centers, config.cutout, shape)
        return inputs, labels

    def _load_batch(self, batch: Minibatch) -> tuple[np.ndarray, np.ndarray]:
        preprocess = self.model.normalize_pixels
        return load_batch(self.X, self.y, batch, preprocess, self.config.augmentation)


class ResizedCropPipeline(HostPipeline):
    """Crops before the preprocessing, from images `X` that may differ in size."""

    def _load_batch(self, batch: Minibatch) -> tuple[np.ndarray, np.ndarray]:
        from ..datasets.resized_crop import crop_and_resize  # other runs do not need Pillow

        images, size = [self.X[index] for index in batch.indices], self.model.mean.shape[1:]
        pixels = crop_and_resize(images, size, self.config.interpolation, batch.rng)
        return self.model.normalize_pixels(pixels), self.y[batch.indices]


class DevicePipeline:
    """The uint8 dataset is a shared variable. A step receives only indices and offsets."""

    def __init__(self, X: np.ndarray, y: np.ndarray, model: Model, config: Config) -> None:
        self.augmentation, self.cutout = AUGMENTATIONS[config.augmentation], config.cutout
        _, channels, rows, columns = X.shape
        self.shape = rows, columns
        indices, windows = self.variables = [T.lvector("indices"), T.fmatrix("windows")]
        self.labels = theano.shared(y, "labels", borrow=True)[indices]
        pixels = theano.shared(X, "pixels", borrow=True)[indices].astype("float32")
        x = standardize(pixels, 255, model.mean, model.std)

        A, B = self.augmentation.build_matrices(T, windows, self.shape)
        x = T.batched_dot(x.reshape((-1, channels * rows, columns)), B.dimshuffle(0, 2, 1))
        x = x.reshape((-1, channels, rows, columns)).dimshuffle(0, 2, 1, 3)
        x = T.batched_dot(A, x.reshape((-1, rows, channels * columns)))
        x = x.reshape((-1, rows, channels, columns)).dimshuffle(0, 2, 1, 3)
        if self.cutout:
            self.variables.append(T.lmatrix("centers"))
            x = apply_cutout(x, self.variables[-1], self.cutout, self.shape)
        self.images = T.unbroadcast(x, 0, 1, 2, 3)

    def get_arguments(self, batch: Minibatch) -> Sequence[np.ndarray]:
        arguments = [batch.indices, self.augmentation.draw_windows(batch.rng, batch.planned_flips)]
        if self.cutout:
            arguments.append(draw_cutout_centers(batch.rng, len(batch.indices), self.shape))
        return arguments


def create_input_pipeline(
    X: np.ndarray,
    y: np.ndarray,
    model: Model,
    config: Config,
    uncropped_images: Sequence[np.ndarray] | None = None,
) -> InputPipeline:
    if config.augmentation == "resized_crop":
        return ResizedCropPipeline(uncropped_images or X, y, model, config)
    on_device = X.nbytes <= model.backend.dataset_capacity and config.augmentation in AUGMENTATIONS
    return (DevicePipeline if on_device else HostPipeline)(X, y, model, config)
