"""Converts the state dict of a timm or torchvision ResNet. Failures raise `ValueError`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ..config.architecture import (
    IMAGENET_STAGES,
    PYTORCH_EPSILON,
    Architecture,
    count_convolutions,
    create_imagenet_architecture,
)

STEM_KEY, HEAD_KEY, BIAS_KEY = "conv1.weight", "fc.weight", "fc.bias"
Shapes = dict[str, tuple[int, ...]]


class ArchitectureError(ValueError):
    def __init__(self, description: str) -> None:
        super().__init__(
            f"it is of another architecture, {description}. The supported ones are ResNet-18, 34, "
            "50, 101 and 152 of timm and torchvision"
        )


def _list_unit_shapes(conv: str, norm: str, outputs: int, inputs: int, size: int) -> Shapes:
    names = "bias", "weight", "running_mean", "running_var"
    return {f"{conv}.weight": (outputs, inputs, size, size)} | {
        f"{norm}.{name}": (outputs,) for name in names
    }


def _iterate_blocks(network: Architecture) -> Iterator[tuple[str, int]]:
    """The prefix of each block's keys, and its inner width."""
    for stage, block_count in enumerate(network.get_stage_sizes()):
        for index in range(block_count):
            yield f"layer{stage + 1}.{index}.", 64 * 2**stage


def list_shapes(network: Architecture, class_count: int) -> Shapes:
    """By key, in the order of `get_all_params`."""
    shapes, channel_count = _list_unit_shapes("conv1", "bn1", 64, 3, 7), 64
    sizes = (3, 3) if network.block == "basic" else (1, 3, 1)
    for prefix, width in _iterate_blocks(network):
        block_inputs = channel_count
        for number, size in enumerate(sizes, 1):
            outputs = 4 * width if number == 3 else width
            names = f"{prefix}conv{number}", f"{prefix}bn{number}"
            shapes |= _list_unit_shapes(*names, outputs, channel_count, size)
            channel_count = outputs
        if channel_count != block_inputs:
            names = f"{prefix}downsample.0", f"{prefix}downsample.1"
            shapes |= _list_unit_shapes(*names, channel_count, block_inputs, 1)
    return shapes | {HEAD_KEY: (class_count, channel_count), BIAS_KEY: (class_count,)}


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Without the prefix of a wrapper such as `DataParallel`, and without the step counters."""
    import ml_dtypes  # noqa: F401  (it registers bfloat16 with NumPy)
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        tensors = load_file(path)
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two for a dtype
        raise ValueError(f"it is not a valid safetensors file ({error})") from None
    stem_keys = [key for key in tensors if key.endswith(STEM_KEY) and "layer" not in key]
    prefix = min(stem_keys, key=len, default="").removesuffix(STEM_KEY)
    return {
        key.removeprefix(prefix): value
        for key, value in tensors.items()
        if not key.endswith("num_batches_tracked")
    }


def infer_architecture(state: Mapping[str, np.ndarray]) -> Architecture:
    if STEM_KEY not in state:
        example = f"names such as {min(state)!r}" if state else "no tensors"
        raise ArchitectureError(f"with no {STEM_KEY} and {example}")
    block = "bottleneck" if "layer1.0.conv3.weight" in state else "basic"
    count = sum(key.startswith("layer") and key.endswith(STEM_KEY) for key in state)
    depth = count * count_convolutions(block) + 2
    if depth not in IMAGENET_STAGES:
        raise ArchitectureError(f"with {count} {block} blocks")
    return create_imagenet_architecture(depth)


def replace_head(state: Mapping[str, np.ndarray], network: Architecture) -> dict[str, np.ndarray]:
    """Give it a head of one class, in place of any other or of none."""
    body = {key: value for key, value in state.items() if not key.startswith("fc.")}
    shapes = list_shapes(network, 1)
    return body | {key: np.zeros(shapes[key]) for key in (HEAD_KEY, BIAS_KEY)}


def _convert_tensor(key: str, tensor: np.ndarray) -> np.ndarray:
    if tensor.dtype.kind in "iubc":
        raise ValueError(f"its {key} has dtype {tensor.dtype}, expected floating point")
    is_variance, array = key.endswith("running_var"), tensor.astype(np.float32, copy=False)
    if not np.isfinite(array).all() or (is_variance and array.min() < 0):
        raise ValueError(f"its {key} must be finite{' and not negative' * is_variance}")
    if is_variance:
        return ((array.astype(np.float64) + PYTORCH_EPSILON) ** -0.5).astype(np.float32)
    return array.T if key == HEAD_KEY else array


def convert_state_dict(
    state: Mapping[str, np.ndarray], network: Architecture
) -> dict[str, np.ndarray]:
    """The values of `get_all_params`, by their keys in `state`."""
    if BIAS_KEY not in state:
        raise ValueError(f"it has no linear classifier ({BIAS_KEY}), so it serves only for --init")
    shapes = list_shapes(network, state[BIAS_KEY].size)
    differences = [
        *(f"an extra tensor {key}" for key in sorted(state.keys() - shapes.keys())),
        *(f"no {key}" for key in shapes if key not in state),
        *(
            f"a {key} of shape {state[key].shape}, not {shape}"
            for key, shape in shapes.items()
            if key in state and state[key].shape != shape
        ),
    ]
    if differences:
        raise ArchitectureError(f"a variant of ResNet-{network.depth} with {differences[0]}")
    return {key: _convert_tensor(key, state[key]) for key in shapes}
