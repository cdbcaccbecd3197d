"""ImageNet ResNets against timm and torchvision, on a photograph that Matplotlib ships."""

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from lasagne_resnet import export_onnx, load_model
from lasagne_resnet.serialization.hub import download_file
from tests.helpers import run_expecting_error, run_json

pytestmark = pytest.mark.hub
PHOTO = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
# timm's logits for PHOTO, for the classes 0, 100, ..., 900. The legacy stack has no PyTorch.
TIMM_LOGITS = {
    "timm/resnet18.a1_in1k": [
        -11.7234, -13.8779, -14.4122, -11.6305, -5.0327,
        -13.6578, -9.7554, -9.9812, -9.2655, -12.2867,
    ],
    "timm/resnet50.a1_in1k": [
        -8.8512, -9.8771, -10.2054, -10.2476, -4.7643, -9.8890, -8.6091, -8.0580, -9.6694, -10.4062,
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", TIMM_LOGITS)
def test_logits_match_those_recorded_from_timm(name, backend):
    logits = load_model(name, backend).predict_logits(PHOTO)
    np.testing.assert_allclose(logits[::100], TIMM_LOGITS[name], rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", TIMM_LOGITS)
def test_logits_match_timm_at_any_size_and_aspect_ratio(name):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    directory = download_file(name, "config.json").parent
    download_file(name, "model.safetensors")
    reference = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=reference))
    photo = Image.open(PHOTO)
    images = [photo, *map(photo.resize, [(32, 32), (224, 224), (901, 150), (4032, 3024)])]
    expected = reference(torch.stack(list(map(transform, images)))).detach().numpy()
    np.testing.assert_allclose(expected[0, ::100], TIMM_LOGITS[name], rtol=0, atol=2e-4)
    np.testing.assert_allclose(load_model(name).predict_logits(images), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("depth", [34, 101, 152])
def test_torchvision_state_dict_gives_its_logits(depth, tmp_path):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    reference = torchvision.models.get_model(f"resnet{depth}", num_classes=7).eval()
    for module in reference.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in module.weight, module.running_var:
                torch.nn.init.uniform_(values, 0.4, 0.6)
            for values in module.bias, module.running_mean:
                torch.nn.init.normal_(values, std=0.1)
    save_file(reference.state_dict(), tmp_path / "resnet.safetensors")
    transform = torchvision.models.ResNet34_Weights.IMAGENET1K_V1.transforms()
    expected = reference(transform(Image.open(PHOTO))[None])[0].detach().numpy()
    actual = load_model(tmp_path / "resnet.safetensors").predict_logits(PHOTO)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * abs(expected).max())


def test_predict_and_export_agree_and_name_imagenets_classes(tmp_path):
    onnxruntime, name = pytest.importorskip("onnxruntime"), "timm/resnet18.a1_in1k"
    (prediction,) = run_json("predict", name, PHOTO)
    assert prediction["label"].startswith("bow tie") and len(prediction["probabilities"]) == 1000
    model = load_model(name)
    export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (actual,) = session.run(None, {"images": model.preprocess(PHOTO) * model.std + model.mean})
    np.testing.assert_allclose(actual[0], list(prediction["probabilities"].values()), atol=1e-4)


def test_transformers_resnet_is_rejected():
    message = run_expecting_error("predict", "microsoft/resnet-50", PHOTO)
    assert "ResNetForImageClassification" in message and "timm and torchvision" in message
