"""The docs' Python examples run, and their links resolve."""

import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from lasagne_resnet import load_dataset
from tests.helpers import ROOT, check_output, run_cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs_and_any_accuracy_is_high(code, tmp_path, real_data):
    shutil.copytree(ROOT / "pretrained", tmp_path / "results")
    output = check_output([sys.executable, "-c", code], cwd=tmp_path, CIFAR10_DIR=real_data)
    accuracies = re.findall(r"^accuracy (\S+)", output, re.M)
    assert len(accuracies) == code.count('print("accuracy"')
    assert all(float(accuracy) > 0.8 for accuracy in accuracies)


@pytest.mark.hub
def test_tutorial_gives_an_accurate_onnx_file(tmp_path, monkeypatch):
    onnxruntime, shapes = pytest.importorskip("onnxruntime"), load_dataset("shapes")
    monkeypatch.chdir(tmp_path)
    for index in np.flatnonzero(shapes.train_labels < 2)[:50]:
        directory = tmp_path / "photos" / shapes.class_names[shapes.train_labels[index]]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(shapes.train_images[index].transpose(1, 2, 0)).save(
            directory / f"{index}.png"
        )
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    for command in re.findall(r"^lasagne-resnet (.*)", page, re.M):
        completed_process = run_cli(*shlex.split(command))
        assert completed_process.returncode == 0, completed_process.stderr
    session = onnxruntime.InferenceSession("model.onnx")
    size = session.get_inputs()[0].shape[2:]
    rows = np.flatnonzero(shapes.test_labels < 2)[:50]
    images = [Image.fromarray(image.transpose(1, 2, 0)) for image in shapes.test_images[rows]]
    pixels = np.float32([image.resize(size) for image in images]).transpose(0, 3, 1, 2) / 255
    (probabilities,) = session.run(None, {"images": pixels})
    assert np.mean(probabilities.argmax(axis=1) == shapes.test_labels[rows]) > 0.9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{target}#{anchor}"
