import json

import numpy as np
import onnx
import pytest

from lasagne_resnet import ResNetError, export_onnx, load_dataset, load_model
from lasagne_resnet.compat import lasagne
from lasagne_resnet.config.architecture import CHOICES, Architecture
from lasagne_resnet.nn.builder import get_network_builder
from tests.export.helpers import create_model, export_and_compare, run_onnx

RESNET_OPERATORS = {
    *("Sub", "Conv", "BatchNormalization", "Relu", "Add", "GlobalAveragePool", "Reshape", "Gemm"),
    "Softmax",
}
VARIANTS = [
    (name, choice)
    for name, choices in CHOICES.items()
    for choice in choices
    if name == "block" or choice != getattr(Architecture(), name)
]


def build_classifier(l, class_count):
    return lasagne.layers.DenseLayer(l, class_count, nonlinearity=lasagne.nonlinearities.softmax)


@pytest.mark.parametrize(("name", "choice"), VARIANTS)
def test_every_architecture_choice_matches_the_model(name, choice, tmp_path):
    is_bottleneck = name == "width" or choice == "bottleneck"
    defaults = {"depth": 11, "block": "bottleneck", "shortcut": "B"} if is_bottleneck else {}
    architecture = Architecture(
        **{"depth": 18 if choice == "imagenet" else 8, **defaults, name: choice}
    )
    model = create_model(get_network_builder(architecture), (3, 32, 32), has_std=False)
    operators = export_and_compare(model, tmp_path / "model.onnx")
    extras = {"se": {"Sigmoid", "Mul"}, "layout": {"Slice", "Concat", "MaxPool"}}
    assert set(operators) <= RESNET_OPERATORS | extras.get(name, set())


@pytest.mark.legacy
@pytest.mark.parametrize("name", ["blog-32", "fast-32"])
def test_shipped_weights_match_predict_proba_on_real_images(name, real_data, tmp_path):
    model, dataset = load_model(name), load_dataset("cifar10", real_data)
    export_onnx(model, tmp_path / "model.onnx")
    images = dataset.test_images[:100]
    actual = run_onnx(tmp_path / "model.onnx", images / np.float32(255))
    np.testing.assert_allclose(actual, model.predict_proba(images), atol=2e-5)
    assert (actual.argmax(axis=1) == dataset.test_labels[:100]).mean() > 0.85


def test_signature_and_class_names(tmp_path):
    class_names = ["a,b", 'quote " \\', "猫\n🐈", "", "\udcff\0"]
    path = tmp_path / "new directory" / "model.onnx"
    export_and_compare(create_model(build_classifier, (1, 5, 7), class_names), path)
    exported = onnx.load(path)
    signature = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in [*exported.graph.input, *exported.graph.output]
    }
    assert signature == {"images": ["n", 1, 5, 7], "probabilities": ["n", 5]}
    metadata = {entry.key: json.loads(entry.value) for entry in exported.metadata_props}
    assert metadata == {"class_names": class_names, "crop_fraction": 0, "interpolation": "lanczos"}


def test_replaces_an_empty_file_or_an_earlier_export(tmp_path):
    path = tmp_path / "model.onnx"
    path.touch()
    for class_names in ("ab", "abc"):
        export_and_compare(create_model(build_classifier, class_names=class_names), path)
    assert list(tmp_path.iterdir()) == [path]


def test_parameters_past_the_size_limit_are_rejected(monkeypatch, tmp_path):
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 1000)
    with pytest.raises(ResNetError, match="exceed ONNX's limit"):
        export_onnx(create_model(build_classifier), tmp_path / "model.onnx")


def test_replaces_nothing_else(tmp_path):
    np.savez(tmp_path / "weights.npz", np.ones(3))
    (tmp_path / "link.onnx").symlink_to("weights.npz")
    content, model = (tmp_path / "weights.npz").read_bytes(), create_model(build_classifier)
    for name in ("weights.npz", "link.onnx", "."):
        with pytest.raises(ResNetError, match="exists and is not an ONNX file"):
            export_onnx(model, tmp_path / name)
    assert (tmp_path / "weights.npz").read_bytes() == content
