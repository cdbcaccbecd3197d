"""A ResNet-18 with random weights, in timm's files."""

import functools
import json

import numpy as np
from safetensors.numpy import save_file

from lasagne_resnet.config.architecture import create_imagenet_architecture
from lasagne_resnet.serialization.state_dict import list_shapes

PREPROCESSING = {
    "input_size": [3, 32, 32],
    "interpolation": "bicubic",
    "crop_pct": 0.8,
    "mean": [0.5, 0.4, 0.3],
    "std": [0.2, 0.25, 0.3],
}
CONFIG = {"architecture": "resnet18", "label_names": list("aba"), "pretrained_cfg": PREPROCESSING}


@functools.cache
def make_state_dict():
    rng, state = np.random.default_rng(0), {}
    for key, shape in list_shapes(create_imagenet_architecture(18), 3).items():
        values = rng.random(shape, np.float32) - np.float32(0.5)
        if len(shape) > 1:
            values *= np.float32(4 / np.sqrt(values[0].size))
        state[key] = values + 1 if len(shape) == 1 and key.endswith(("weight", "var")) else values
    return state


def write_model(directory, state=None, config=CONFIG):
    directory.mkdir(exist_ok=True)
    save_file(make_state_dict() if state is None else state, directory / "model.safetensors")
    if config is not None:
        (directory / "config.json").write_text(json.dumps(config))
    return directory
