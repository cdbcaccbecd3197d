"""A network with its preprocessing, for inference."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backends import Backend, choose_backend, compile_function, run_steps
from ..compat import T, lasagne
from ..config.options import Options
from ..config.resizing import STRETCH, Resizing
from ..datasets.transforms import standardize
from ..errors import ResNetError
from ..nn.builder import NetworkBuilder, get_network_builder, instantiate_network, use_float_type
from ..nn.layers import Layer
from ..serialization.records import StoredModel
from ..serialization.results import PathLike
from .arrays import Images, PixelRange, convert_images
from .fingerprint import check_fingerprint, compute_fingerprint

PREDICTION_BATCH_SIZE = 200  # of 32x32 images
# Of larger ones, up to ImageNet's size: each batch reads all the filters, which there are large.
MIN_BATCH_SIZE, MAX_BATCH_PIXELS = 32, 32 * 224**2
# Rebuilt after unpickling: they hold Theano graphs, compiled functions and locks.
_TRANSIENT_ATTRIBUTES = ("network", "input_var", "params", "layers", "_functions", "_predict_lock")


class Model:
    """`network` is the Lasagne output layer. Its input is (pixels / 255 - `mean`) / `std`, with no
    division if `std` is None. `resizing` brings image files to the shape of `mean`.

    A pickle or a copy has the current weights, and compiles again on first use.
    """

    resizing = STRETCH  # of a pickle from before the attribute

    def __init__(
        self,
        build_network: NetworkBuilder,
        mean: np.ndarray,
        std: np.ndarray | None,
        class_names: Sequence[str],
        backend: str | Backend = "auto",
        seed: int = 0,
        resizing: Resizing = STRETCH,
    ) -> None:
        self.build_network = build_network
        self.mean, self.std, self.class_names = mean, std, tuple(class_names)
        self.backend = choose_backend(backend)
        self._seed, self.resizing = seed, resizing
        self._instantiate_network()

    def _instantiate_network(self) -> None:
        image_shape, class_count = self.mean.shape, len(self.class_names)
        with instantiate_network(self.build_network, image_shape, class_count, self._seed) as layer:
            self.network = layer
        self.input_var = lasagne.layers.get_all_layers(self.network)[0].input_var
        self.params = lasagne.layers.get_all_params(self.network)
        self.layers = {layer.name: layer for layer in lasagne.layers.get_all_layers(self.network)}
        self._functions: dict[Any, Any] = {}
        self._predict_lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in _TRANSIENT_ATTRIBUTES}
        state["backend"] = self.backend.name, self.backend.threads, self.backend.precision
        state["weights"] = lasagne.layers.get_all_param_values(self.network)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        weights = state.pop("weights")
        vars(self).update(state, backend=choose_backend(*state["backend"]))
        self._instantiate_network()
        set_values(self.params, weights, "the pickled model")

    @property
    def parameters(self) -> int:
        """The number of trainable values."""
        return int(lasagne.layers.count_params(self.network, trainable=True))

    def preprocess(self, images: Images, pixel_range: PixelRange = None) -> np.ndarray:
        """Return the network's input, always a batch, for the arguments of `predict_proba`."""
        batch = convert_images(images, self.mean.shape, pixel_range, self.resizing)
        return self.normalize_pixels(batch.pixels)

    def normalize_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """This and `compute_outputs` take a channels-first batch, without validation."""
        white = 1 if pixels.dtype.kind == "f" else 255
        return standardize(pixels.astype(np.float32, order="C"), white, self.mean, self.std)

    def predict_proba(self, images: Images, pixel_range: PixelRange = None) -> np.ndarray:
        """Return class probabilities: (n, classes) for a batch, and (classes,) for one image.

        An image is a path, a PIL image, or an RGB array with its channels first or last.
        `pixel_range` is an array's (black, white), or white alone. The default is (0, 255) for
        integers and (0, 1) for floats. Values slightly outside it are used without clipping.
        """
        return self._apply(images, pixel_range, self.network)

    def predict(self, images: Images, pixel_range: PixelRange = None) -> np.ndarray:
        """Return each image's index into `class_names`, for the arguments of `predict_proba`."""
        return self.predict_proba(images, pixel_range).argmax(axis=-1)

    def predict_logits(self, images: Images, pixel_range: PixelRange = None) -> np.ndarray:
        """Return the input of the final softmax, for the arguments of `predict_proba`."""
        return self._apply(images, pixel_range, self.network, _get_logits)

    def compute_activations(
        self, images: Images, layer_name: str, pixel_range: PixelRange = None
    ) -> np.ndarray:
        """Return the output of `layers[layer_name]`, for the arguments of `predict_proba`."""
        if layer_name not in self.layers:
            raise ResNetError(f"no layer is named {layer_name!r}: see the keys of model.layers")
        return self._apply(images, pixel_range, self.layers[layer_name])

    def _apply(
        self, images: Images, pixel_range: PixelRange, layer: Layer, transform: Any = None
    ) -> np.ndarray:
        pixels, is_single_image = convert_images(
            images, self.mean.shape, pixel_range, self.resizing
        )
        outputs = self.compute_outputs(pixels, layer, transform=transform)
        return outputs[0] if is_single_image else outputs

    def compute_outputs(
        self,
        pixels: np.ndarray,
        layer: Layer,
        batch_callback: Callable[[], None] = lambda: None,
        transform: Callable[[Any], Any] | None = None,
    ) -> np.ndarray:
        """`batch_callback` runs after each batch, and may raise to abort.

        `transform` changes the layer's output expression before it is compiled.
        """
        with self._predict_lock:  # a Theano function stores its arguments in itself
            if (layer, transform) not in self._functions:
                with use_float_type("float32"):
                    output = lasagne.layers.get_output(layer, deterministic=True)
                    output = transform(output) if transform else output
                    function = compile_function([self.input_var], output, self.backend)
                function.trust_input = self.input_var.type == T.ftensor4  # as the batches are
                self._functions[layer, transform] = function
            outputs = np.empty((len(pixels), *layer.output_shape[1:]), np.float32)
            size = _choose_batch_size(self.mean[0].size)
            slices = [slice(start, start + size) for start in range(0, len(pixels), size)]
            batches = ([self.normalize_pixels(pixels[rows])] for rows in slices)
            for rows, (output,) in zip(
                slices, run_steps(self._functions[layer, transform], batches)
            ):
                outputs[rows] = output
                batch_callback()
        return outputs


def _choose_batch_size(pixel_count: int) -> int:
    size = max(PREDICTION_BATCH_SIZE * 32**2 // max(pixel_count, 32**2), MIN_BATCH_SIZE)
    return max(min(size, MAX_BATCH_PIXELS // pixel_count), 1)


def _get_logits(probabilities: Any) -> Any:
    node = probabilities.owner
    return node.inputs[0] if node.op == T.nnet.softmax_op else T.log(probabilities)


def set_values(variables: Sequence[Any], values: Sequence[np.ndarray], source: PathLike) -> None:
    """Set `variables` to `values`. Raise `ResNetError` unless count, shapes and dtypes match."""
    if len(values) != len(variables):
        raise ResNetError(f"{source} has {len(values)} arrays, expected {len(variables)}")
    for index, (variable, value) in enumerate(zip(variables, values)):
        shape = variable.get_value(borrow=True).shape
        if value.shape != shape:
            raise ResNetError(f"{source}: array {index} has shape {value.shape}, expected {shape}")
        if value.dtype.kind != np.dtype(variable.dtype).kind or not np.isfinite(value).all():
            raise ResNetError(f"{source}: array {index} must hold finite {variable.dtype} values")
        variable.set_value(value.astype(variable.dtype, order="C"))


def create_model(
    saved: StoredModel, source: PathLike, backend: str | Backend, options: Options | None = None
) -> Model:
    """`options` supply the user's functions."""
    if not saved.weights:
        raise ResNetError(f"{source} holds a run's history and metrics, but not its weights")
    build_network = get_network_builder(saved.network, options)
    model = Model(
        build_network, saved.mean, saved.std, saved.class_names, backend, 0, saved.resizing
    )
    if saved.fingerprint is not None:
        fingerprint = compute_fingerprint(build_network, saved.mean.shape, len(saved.class_names))
        check_fingerprint(saved, fingerprint, source)
    set_values(model.params, list(saved.weights.values()), source)
    return model
