import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from lasagne_resnet.config.resizing import Resizing
from lasagne_resnet.datasets import image_io, load_dataset
from lasagne_resnet.datasets.image_io import ImageReadError, find_images, read_image
from tests.helpers import check_output

SIZE = (32, 32)
GRADIENT = np.uint8(np.dstack([*np.mgrid[30:222:6, 20:212:6], np.full(SIZE, 90)]))
GREY, WHITE = GRADIENT[:, :, :1].repeat(3, axis=2), np.full_like(GRADIENT, 255)
IMAGE, GREY_IMAGE = Image.fromarray(GRADIENT), Image.fromarray(GREY[:, :, 0])
GREY_16_BIT_IMAGE = Image.fromarray(GREY[:, :, 0].astype(np.uint16) * 257)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Orientation 6, and a ResolutionUnit of the wrong type.
MALFORMED_EXIF = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + struct.pack(
    "<HHIIHHI4sI", 274, 3, 1, 6, 296, 2, 3, b"in", 0
)
LARGE_XMP = PngImagePlugin.PngInfo()
LARGE_XMP.add_itxt("XML:com.adobe.xmp", "<rdf:li>x</rdf:li>" * 70_000, zip=True)  # 1.2 MB

# By file name: the stored image, the options of `save`, and the displayed pixels.
SAVED_IMAGES = {
    "large.PNG": (IMAGE.resize((1300, 1100)), {"compress_level": 1}, GRADIENT),
    "large.jpg": (IMAGE.resize((3000, 4000)), {"progressive": True}, GRADIENT),
    "large-xmp.png": (IMAGE, {"pnginfo": LARGE_XMP}, GRADIENT),
    "a.WebP": (IMAGE, {"lossless": True}, GRADIENT),
    "a.avif": (IMAGE, {"quality": 100}, GRADIENT),
    **{f"a.{suffix}": (IMAGE, {}, GRADIENT) for suffix in "ppm bmp tif tga jp2 qoi ico".split()},
    "grey.png": (GREY_IMAGE, {}, GREY),
    "grey-alpha.png": (GREY_IMAGE.convert("LA"), {}, GREY),
    **{f"16.{suffix}": (GREY_16_BIT_IMAGE, {}, GREY) for suffix in ("png", "pgm", "tif", "jp2")},
    "bilevel.pbm": (Image.new("1", (5, 5), 1), {}, WHITE),
    "palette.png": (IMAGE.quantize(256), {}, GRADIENT),
    "palette.gif": (IMAGE.quantize(256), {}, GRADIENT),
    "alpha.png": (IMAGE.convert("RGBA"), {"icc_profile": SRGB_PROFILE}, GRADIENT),
    "transparent.png": (Image.new("RGBA", (9, 9)), {}, WHITE),
    "transparent-palette.png": (Image.new("P", (1, 1)), {"transparency": 0}, WHITE),
    "transparent-16.png": (Image.new("I;16", (9, 9), 300), {"transparency": 300}, WHITE),
    "cmyk.jpeg": (IMAGE.convert("CMYK"), {"quality": 98}, GRADIENT),
    "invalid-profile.jpg": (IMAGE, {"icc_profile": b"none", "quality": 98}, GRADIENT),
    "malformed-exif.jpg": (IMAGE.rotate(90), {"exif": MALFORMED_EXIF, "quality": 98}, GRADIENT),
}

# By EXIF orientation, from the displayed pixels to the stored ones.
ORIENTATIONS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def compute_mean_error(actual, expected):
    assert actual.shape == expected.shape and actual.dtype == np.uint8
    return abs(actual.astype(int) - expected).mean()


def encode_grey_tiff(samples, bit_depth, photometric, byte_order="<", sample_format=1):
    """Pillow writes neither 12-bit nor WhiteIsZero files."""
    if bit_depth == 12:
        data = np.packbits((samples[..., None] >> np.arange(11, -1, -1)) & 1).tobytes()
    else:
        data = samples.astype(f"{byte_order}u{bit_depth // 8}").tobytes()
    height, width = samples.shape
    tags = {256: width, 257: height, 258: bit_depth, 259: 1, 262: photometric, 273: 8}
    tags |= {278: height, 279: len(data), 339: sample_format}
    header = {"<": b"II", ">": b"MM"}[byte_order] + struct.pack(
        f"{byte_order}HI", 42, 8 + len(data)
    )
    entries = [struct.pack(f"{byte_order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items()]
    return header + data + struct.pack(f"{byte_order}H", len(tags)) + b"".join(entries) + bytes(4)


def encode_png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def encode_transparent_png(size, row_count):
    """An RGBA image of `size` x `size` pixels, with data for `row_count` rows."""
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 6, 0, 0, 0))
    data = encode_png_chunk(b"IDAT", zlib.compress(bytes((4 * size + 1) * row_count), 1))
    return b"\x89PNG\r\n\x1a\n" + header + data + encode_png_chunk(b"IEND", b"")


@pytest.mark.parametrize("name", SAVED_IMAGES)
def test_image_is_read_as_displayed(tmp_path, name):
    image, options, expected = SAVED_IMAGES[name]
    image.save(tmp_path / name, **options)
    assert list(find_images([str(tmp_path)])) == [str(tmp_path / name)]
    assert compute_mean_error(read_image(tmp_path / name, SIZE), expected) < 2.5


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_every_exif_orientation_is_applied_once(tmp_path, suffix):
    expected, path = GRADIENT[:20], tmp_path / f"photo.{suffix}"
    options = {} if suffix == "tif" else {"quality": 100}
    for orientation, transform in ORIENTATIONS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(transform(expected)).save(path, exif=exif, **options)
        assert compute_mean_error(read_image(path, (20, 32)), expected) < 2.5, orientation


def test_exif_orientation_changes_no_pixel_of_an_imagenet_input(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(41, 70, 3), dtype=np.uint8)
    path, results = tmp_path / "photo.png", []
    for orientation, transform in ORIENTATIONS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(transform(pixels)).save(path, exif=exif)
        results.append(read_image(path, (16, 16), Resizing(0.95, "bicubic")))
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize(
    "bit_depth, photometric, byte_order",
    [(12, 1, "<"), (16, 0, "<"), (16, 1, "<"), (16, 1, ">"), (8, 0, "<"), (8, 0, ">")],
)
def test_grey_tiff_equals_its_8_bit_original(tmp_path, bit_depth, photometric, byte_order):
    expected = load_dataset("shapes").test_images[1, 0]
    samples = np.rint((expected if photometric else 255 - expected) / 255 * (2**bit_depth - 1))
    path = tmp_path / "grey.tif"
    path.write_bytes(encode_grey_tiff(samples.astype(int), bit_depth, photometric, byte_order))
    assert np.array_equal(read_image(path, SIZE), np.dstack([expected] * 3))


@pytest.mark.parametrize("bit_depth, sample_format", [(8, 2), (16, 2), (32, 1), (32, 3)])
def test_tiff_samples_without_a_range_are_rejected(tmp_path, bit_depth, sample_format):
    path = tmp_path / "grey.tif"
    path.write_bytes(encode_grey_tiff(GREY[:, :, 0], bit_depth, 1, sample_format=sample_format))
    with pytest.raises(ImageReadError, match="no defined range"):
        read_image(path, SIZE)


def test_tiled_resize_matches_pillow_for_random_sizes(monkeypatch):
    monkeypatch.setattr(image_io, "TILE_SIZE", 50)
    rng = np.random.RandomState(0)
    for _ in range(20):
        image = Image.fromarray(rng.randint(256, size=(*rng.randint(1, 400, 2), 3), dtype=np.uint8))
        height, width = rng.randint(1, 20, 2).tolist()
        expected = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=8)
        assert np.array_equal(image_io.convert_image(image, (height, width)), expected)


def test_image_above_the_pixel_limit_is_rejected_before_decoding(tmp_path):
    (tmp_path / "huge.png").write_bytes(encode_transparent_png(15_812, row_count=1))
    with pytest.raises(ImageReadError, match="limit of 250 million pixels"):
        read_image(tmp_path / "huge.png", SIZE)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_concurrent_large_images_need_the_memory_of_one(tmp_path):
    size = 5100
    assert size**2 > image_io.MAX_CONCURRENT_PIXELS
    (tmp_path / "large.png").write_bytes(encode_transparent_png(size, row_count=size))
    script = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from lasagne_resnet.config.resizing import Resizing
from lasagne_resnet.datasets.image_io import read_image

def read_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

baseline = read_peak_bytes()
list(ThreadPoolExecutor(2).map(read_image, [sys.argv[1]] * 2, [(32, 32)] * 2))
print(read_peak_bytes() - baseline)
"""
    peak_bytes = int(check_output([sys.executable, "-c", script, tmp_path / "large.png"]))
    assert peak_bytes < 1.6 * 4 * size**2


@pytest.mark.parametrize("name", ["figure.eps", "figure.png"])
def test_eps_starts_no_process(tmp_path, monkeypatch, name):
    commands = []
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: commands.append(command))
    IMAGE.save(tmp_path / name, "EPS")
    with pytest.raises(ImageReadError, match="not a supported image format"):
        read_image(tmp_path / name, SIZE)
    assert commands == []


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
def test_fifo_is_skipped_in_a_directory_and_rejected_by_name(tmp_path):
    os.mkfifo(tmp_path / "fifo.png")
    IMAGE.save(tmp_path / "a.png")
    assert list(find_images([str(tmp_path)])) == [str(tmp_path / "a.png")]
    with pytest.raises(ImageReadError, match="not a regular file"):
        read_image(tmp_path / "fifo.png", SIZE)


@pytest.mark.filterwarnings("ignore:::PIL")
def test_corrupt_header_gives_pixels_or_an_image_read_error(tmp_path, monkeypatch):
    monkeypatch.setattr(image_io, "MAX_PIXELS", 10**5)  # a corrupt size can be large
    rng, error_count, path = np.random.RandomState(0), 0, tmp_path / "corrupt"
    for name, (image, options, _) in SAVED_IMAGES.items():
        if name.startswith("large"):
            continue
        stream = io.BytesIO()
        image.save(
            stream, Image.registered_extensions()[name[name.index(".") :].lower()], **options
        )
        for _ in range(15):
            content = np.frombuffer(stream.getvalue(), np.uint8).copy()
            content[rng.randint(min(len(content), 200), size=2)] = rng.randint(256, size=2)
            path.write_bytes(content)
            try:
                assert read_image(path, SIZE).shape == (*SIZE, 3)
            except ImageReadError:
                error_count += 1
    assert error_count > 100


def test_linked_directories_are_searched_once(tmp_path):
    for name in ("root", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "other" / "a.png").touch()
    (tmp_path / "root" / "link").symlink_to(tmp_path / "other")
    (tmp_path / "other" / "cycle").symlink_to(tmp_path / "root")
    assert list(find_images([str(tmp_path / "root")])) == [str(tmp_path / "root/link/a.png")]
