"""Serializes a converted model, and writes the file."""

import json
import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from .. import __version__
from ..errors import ResNetError
from ..inference.model import Model
from ..utils.atomic_write import ensure_writable_directory, write_atomic
from .network import convert_model
from .tensors import INPUT, OPSET, Tensor

INPUT_NAME, OUTPUT_NAME, BATCH_AXIS_NAME = "images", "probabilities", "n"


def _sort_topologically(output: Tensor) -> list[Tensor]:
    """Return `output` and its ancestor nodes, each after its inputs."""
    ordered: dict[Tensor, None] = {}
    stack = [output]
    while stack:
        tensor = stack.pop()
        if missing := [x for x in tensor.inputs if isinstance(x, Tensor) and x not in ordered]:
            stack += [tensor, *reversed(missing)]
        else:
            ordered[tensor] = None
    return list(ordered)


def _build_graph(output: Tensor, image_shape: tuple[int, ...]) -> onnx.GraphProto:
    graph = helper.make_graph(
        [],
        "network",
        [
            helper.make_tensor_value_info(
                INPUT_NAME, TensorProto.FLOAT, [BATCH_AXIS_NAME, *image_shape]
            )
        ],
        [
            helper.make_tensor_value_info(
                OUTPUT_NAME, TensorProto.FLOAT, [BATCH_AXIS_NAME, output.shape[1]]
            )
        ],
    )
    tensors, names = _sort_topologically(output), {output: OUTPUT_NAME}
    constants = [x for tensor in tensors for x in tensor.inputs if not isinstance(x, Tensor)]
    if sum(constant.nbytes for constant in constants) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ResNetError("cannot export the network: its parameters exceed ONNX's limit of 2 GiB")
    for tensor in tensors:
        if tensor.op_type == INPUT:
            names[tensor] = INPUT_NAME
            continue
        name = names.setdefault(tensor, f"{tensor.op_type}_{len(graph.node)}")
        input_names = []
        for index, value in enumerate(tensor.inputs):
            if isinstance(value, Tensor):
                input_names.append(names[value])
            else:
                input_names.append(f"{name}_input_{index}")
                graph.initializer.append(numpy_helper.from_array(value, input_names[-1]))
        node = helper.make_node(tensor.op_type, input_names, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in tensor.attributes.items())
        graph.node.append(node)
    return graph


def _is_replaceable(path: Path) -> bool:
    """Whether `path` is absent, empty or an ONNX model: so it is never a weights file."""
    if not path.is_file():
        return not path.exists()
    content = path.read_bytes()
    try:
        return not content or onnx.load_model_from_string(content).HasField("graph")
    except DecodeError:
        return False


def export_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model`, with its preprocessing, to the ONNX file `path`.

    The input `images` is float32, (n, channels, height, width), from 0 to 1. The output is
    `probabilities`, and the metadata entry `class_names` is a JSON list of its columns' names.
    Raise `ResNetError` if a layer cannot be exported, or if `path` holds anything but ONNX.
    """
    path = Path(path).expanduser()
    if not _is_replaceable(path):
        raise ResNetError(f"{path} exists and is not an ONNX file: export to another path")
    onnx_model = helper.make_model(
        _build_graph(convert_model(model), model.mean.shape),
        opset_imports=[OPSET],
        ir_version=helper.find_min_ir_version_for([OPSET]),  # so that older runtimes load it
        producer_name="lasagne-resnet",
        producer_version=__version__,
    )
    metadata = {
        "class_names": model.class_names,
        "crop_fraction": model.resizing.crop_fraction,
        "interpolation": model.resizing.interpolation,
    }
    helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    ensure_writable_directory(path.parent)
    write_atomic(path, onnx_model.SerializeToString())
