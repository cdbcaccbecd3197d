import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from lasagne_resnet import ResNetError
from lasagne_resnet.config.references import Reference, parse_hub_name
from lasagne_resnet.serialization.imagenet import read_imagenet_model
from tests.helpers import run_expecting_error
from tests.serialization.safetensors_files import (
    CONFIG,
    PREPROCESSING,
    make_state_dict,
    write_model,
)

SCALAR = np.ones(1, np.float32)


def test_config_gives_the_preprocessing_and_distinct_class_names(tmp_path):
    stored = read_imagenet_model(write_model(tmp_path))
    assert stored.resizing == (0.8, "bicubic", 32) and stored.mean.shape == (3, 32, 32)
    np.testing.assert_allclose(stored.mean[:, 5, 7], PREPROCESSING["mean"])
    np.testing.assert_allclose(stored.std[:, 5, 7], PREPROCESSING["std"])
    assert stored.class_names == ("a (0)", "b", "a (2)")


def test_bare_bfloat16_state_dict_of_a_wrapper_gets_torchvisions_preprocessing(tmp_path, caplog):
    state = {f"module.{k}": v.astype(ml_dtypes.bfloat16) for k, v in make_state_dict().items()}
    state["module.bn1.num_batches_tracked"] = np.array(7)
    stored = read_imagenet_model(write_model(tmp_path, state, None) / "model.safetensors")
    assert stored.resizing == (0.875, "bilinear", 224) and "torchvision's" in caplog.text
    assert stored.class_names == ("0", "1", "2")
    np.testing.assert_allclose(stored.weights["fc.weight"].T, make_state_dict()["fc.weight"], 1e-2)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"conv1.weight": None}, "another architecture, with no conv1.weight"),
        ({"layer4.1.conv1.weight": None}, "another architecture, with 7 basic blocks"),
        ({"layer1.0.se.fc1.weight": SCALAR}, "ResNet-18 with an extra tensor layer1.0.se"),
        ({"bn1.running_var": None}, "with no bn1.running_var"),
        ({"layer1.0.conv2.weight": SCALAR}, r"shape \(1,\), not \(64, 64, 3, 3\)"),
        ({"bn1.running_var": -np.ones(64)}, "bn1.running_var must be finite and not negative"),
        ({"bn1.bias": np.full(64, np.nan)}, "bn1.bias must be finite"),
        ({"bn1.bias": np.zeros(64, np.int8)}, "dtype int8"),
    ],
)
def test_other_tensors_are_rejected(tmp_path, monkeypatch, changes, message):
    state = {
        key: value for key, value in (make_state_dict() | changes).items() if value is not None
    }
    monkeypatch.setattr("safetensors.numpy.load_file", lambda path: state)  # saves 45 MB a case
    with pytest.raises(ResNetError, match=message):
        read_imagenet_model(write_model(tmp_path, {}))


@pytest.mark.parametrize(
    "config, message",
    [
        ({"architecture": "resnetblur18"}, "another architecture, resnetblur18"),
        ({"architectures": ["ResNetModel"]}, "ResNetModel.* of the transformers library"),
        (CONFIG | {"model_args": {"act_layer": "silu"}}, "with act_layer='silu'"),
        (CONFIG | {"global_pool": "max"}, "with global_pool='max'"),
        ({"rate": 0.1}, "not timm's"),
        ([], "not a JSON object"),
        *(
            (CONFIG | {"pretrained_cfg": {key: value}}, f"{key} in its config.json must be")
            for key, value in [
                ("crop_pct", 0), ("crop_pct", "0.9"), ("crop_mode", "squash"), ("std", [1, 0, 1]),
                ("mean", [0.5]), ("input_size", [3, 32, 64]), ("interpolation", "area"),
            ]
        ),
    ],
)  # fmt: skip
def test_other_configs_are_rejected(tmp_path, config, message):
    with pytest.raises(ResNetError, match=message):
        read_imagenet_model(write_model(tmp_path, {}, config))


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "not a valid safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\x80\x04K\x01.", "a Python pickle"),
        (None, "a directory with 0 .safetensors files"),
    ],
)
def test_commands_name_what_a_directory_holds_in_place_of_weights(tmp_path, content, message):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    assert message in run_expecting_error("predict", tmp_path, "a.png")
    assert message in run_expecting_error("train", "--init", tmp_path, "--out", tmp_path)


@pytest.mark.parametrize("head", [{}, {"fc.1.weight": SCALAR}])
def test_only_fine_tuning_accepts_another_head(tmp_path, monkeypatch, head):
    state = {k: v for k, v in make_state_dict().items() if not k.startswith("fc.")} | head
    monkeypatch.setattr("safetensors.numpy.load_file", lambda path: state)
    stored = read_imagenet_model(write_model(tmp_path, {}), needs_head=False)
    assert np.array_equal(stored.weights["conv1.weight"], state["conv1.weight"])
    with pytest.raises(ResNetError, match="no linear classifier"):
        read_imagenet_model(tmp_path)


def test_commands_that_need_a_run_say_so():
    assert "holds no run" in run_expecting_error("evaluate", "timm/resnet18.a1_in1k")
    assert "holds no run" in run_expecting_error("info", "timm/resnet18.a1_in1k")


def test_paths_are_not_taken_for_hugging_face_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in "results", "timm", "timm/local":
        (tmp_path / directory).mkdir()
    for path in "results/typo", "typo/run.h5", "./a/b", "a/b/c", "blog-32", "timm/local":
        assert parse_hub_name(path) is None
    for name in "timm/resnet18.a1_in1k", "someone/model":
        assert parse_hub_name(name) == name
    assert parse_hub_name(Reference.create(Path("someone/model")).target) is None
    assert parse_hub_name("hf-hub:results/model") == "results/model"
    assert Reference.create("timm/resnet18.a1_in1k") == "timm_resnet18_a1_in1k"
