import numpy as np
import pytest
from PIL import ExifTags, Image

from lasagne_resnet import ResNetError, load_dataset
from lasagne_resnet.config.resizing import Resizing
from lasagne_resnet.datasets import samples
from lasagne_resnet.datasets.image_io import crop_center, read_image
from lasagne_resnet.datasets.resized_crop import MIN_AREA_FRACTION, crop_and_resize, draw_box

RESIZING = Resizing(0.8, "bicubic", 224)


def make_image(height, width):
    return Image.fromarray(
        np.random.RandomState(0).randint(256, size=(height, width, 3), dtype="B")
    )


def write_classes(directory, sizes):
    for index, size in enumerate(sizes):
        (directory / "ab"[index % 2]).mkdir(exist_ok=True)
        make_image(*size).save(directory / "ab"[index % 2] / f"{index}.png")
    return directory


@pytest.mark.parametrize(
    "source, scaled, corner",
    [((300, 410), (20, 27), (2, 6)), ((9, 4), (45, 20), (14, 2)), ((16, 16), (20, 20), (2, 2))],
)
def test_shorter_side_is_scaled_and_the_center_is_cropped(tmp_path, source, scaled, corner):
    make_image(*source).save(tmp_path / "a.png")
    expected = np.asarray(make_image(*source).resize(scaled[::-1], Image.Resampling.BICUBIC))
    actual = crop_center(read_image(tmp_path / "a.png", (16, 16), RESIZING), (16, 16))
    assert np.array_equal(actual, expected[corner[0] :, corner[1] :][:16, :16])


def test_rotated_photograph_keeps_its_displayed_aspect_ratio(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    make_image(20, 40).save(tmp_path / "a.png", exif=exif)
    expected = np.rot90(make_image(20, 40), -1)
    assert np.array_equal(read_image(tmp_path / "a.png", (16, 16), RESIZING), expected)


def test_long_strip_is_cropped_before_it_is_enlarged(tmp_path):
    strip = np.zeros((1, 50000), np.uint8)
    strip[:, 24980:25020] = 200
    Image.fromarray(strip).save(tmp_path / "a.png")
    pixels = read_image(tmp_path / "a.png", (16, 16), RESIZING)
    assert pixels.shape == (20, 320, 3) and (pixels == 200).all()


@pytest.mark.parametrize("side, expected", [(6, 32), (32, 160), (100, 224)])
def test_default_size_follows_the_images(tmp_path, side, expected):
    arrays = np.zeros((10, side, 2 * side), np.uint8), np.arange(10) % 2
    for source in write_classes(tmp_path, [(side, 2 * side)] * 10), arrays:
        assert load_dataset(source, resizing=RESIZING).test_images.shape[2:] == (expected,) * 2


def test_training_images_are_also_kept_uncropped(tmp_path):
    directory = write_classes(tmp_path, [(30, 45), (90, 10), (7, 7)] * 4)
    dataset = load_dataset(directory, None, 16, RESIZING)
    shapes = {image.shape for image in dataset.uncropped_images}
    assert shapes == {(3, 20, 30), (3, 40, 20), (3, 20, 20)}
    for crop, image in zip(dataset.train_images, dataset.uncropped_images, strict=True):
        assert np.array_equal(crop.T, crop_center(image.T, (16, 16)))


def test_memory_limit_counts_the_uncropped_images_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_DATASET_BYTES", 10 * 3 * 16**2 + 8 * 3 * 20 * 40 - 1)
    monkeypatch.setattr(samples, "read_image", lambda *arguments: pytest.fail("it was decoded"))
    with pytest.raises(ResNetError, match="exceeds the limit"):
        load_dataset(write_classes(tmp_path, [(8, 8)] * 10), None, 16, RESIZING)


@pytest.mark.parametrize("height, width", [(50, 50), (30, 60), (60, 40), (1, 100)])
def test_random_box_lies_in_the_image_with_a_bounded_aspect_ratio(height, width):
    rng = np.random.RandomState(0)
    left, top, right, bottom = np.transpose([draw_box(height, width, rng) for _ in range(300)])
    assert min(left.min(), top.min()) >= 0 and right.max() <= width and bottom.max() <= height
    assert abs(np.log((right - left) / (bottom - top))).max() <= np.log(4 / 3) + 1e-9
    assert left.min() < 0.05 * width and right.max() > 0.95 * width
    if height > 1:
        areas = (right - left) * (bottom - top) / (height * width)
        assert areas.min() == pytest.approx(MIN_AREA_FRACTION, abs=0.02) and areas.max() > 0.6


def test_resized_crop_keeps_channels_and_flips_half_of_the_images():
    rows, columns = 4 * np.mgrid[:40, :60].astype(np.uint8)
    crops = crop_and_resize(
        [np.stack([rows, columns])] * 200, (8, 6), "bilinear", np.random.RandomState(0)
    )
    assert crops.shape == (200, 2, 8, 6) and (crops[:, 0, 0] < crops[:, 0, -1]).all()
    assert 0.4 < np.mean(crops[:, 1, 0, 0] > crops[:, 1, 0, -1]) < 0.6
