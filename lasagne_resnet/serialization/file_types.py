"""Recognizes files that users mistake for loadable weights. It never unpickles them."""

import contextlib
import zipfile
from enum import Enum
from pathlib import PurePath, PurePosixPath

import h5py

from ..errors import ResNetError

_CONVERT = (
    "load it with {}, and save its arrays in the order and layout of get_all_param_values(network) "
    "with np.savez(path, *arrays)"
)


class ForeignFormat(Enum):
    """What the file is, and what to do with it."""

    PICKLE = (
        "a Python pickle, which can run code when it is loaded",
        "if you trust it, " + _CONVERT.format("pickle.load(file, encoding='latin1')"),
    )
    PYTORCH = (
        "a PyTorch checkpoint",
        "convert a timm or torchvision ResNet with "
        "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')",
    )
    KERAS_HDF5 = "a Keras HDF5 file", _CONVERT.format("Keras")
    KERAS_ARCHIVE = "a Keras 3 model archive", _CONVERT.format("Keras")
    SAFETENSORS = "a safetensors file", "it holds no run, so use it with predict, export or --init"
    ONNX = "an ONNX model", "run it with ONNX Runtime, or use the file that it was exported from"
    NPY = "a single NumPy array (.npy)", "use np.savez(path, *get_all_param_values(network))"
    COMPRESSED = "a compressed archive", "extract the weights file from it"
    GIT_LFS = "a Git LFS pointer", "run `git lfs pull` to download its content"
    HTML = "an HTML page", "download the raw file instead of the page that shows it"
    IMAGE = "an image", "pass the weights first, and then the images"


# By the first bytes. PyTorch's old format is a pickle of a magic number, so it comes first.
_SIGNATURES = {
    ForeignFormat.PYTORCH: (b"\x80\x02\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little"),),
    ForeignFormat.PICKLE: (
        *(bytes([0x80, protocol]) for protocol in range(2, 6)),
        *(b"(lp", b"(dp", b"((lp", b"]q", b"}q", b"cnumpy", b"ccopy_reg"),  # protocols 0 and 1
    ),
    ForeignFormat.NPY: (b"\x93NUMPY",),
    ForeignFormat.COMPRESSED: (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf"),
    ForeignFormat.GIT_LFS: (b"version https://git-lfs",),
    ForeignFormat.HTML: (b"<!DOCTYPE", b"<!doctype", b"<html"),
    ForeignFormat.IMAGE: (b"\x89PNG", b"\xff\xd8\xff"),
}
ZIP_SIGNATURE = b"PK"
_HDF5_SIGNATURE = b"\x89HDF"
_KERAS_ATTRIBUTES, _KERAS_GROUPS = {"keras_version", "layer_names"}, {"model_weights", "vars"}


def _detect_zip_format(path: str) -> ForeignFormat | None:
    with zipfile.ZipFile(path) as archive:
        names = {PurePosixPath(name).name for name in archive.namelist()}
    if "data.pkl" in names:
        return ForeignFormat.PYTORCH
    if "model.weights.h5" in names:
        return ForeignFormat.KERAS_ARCHIVE
    if "pkl" in names:  # from theano.misc.pkl_utils.dump
        return ForeignFormat.PICKLE
    return None if all(name.endswith(".npy") for name in names) else ForeignFormat.COMPRESSED


def _detect_hdf5_format(path: str) -> ForeignFormat | None:
    with open(path, "rb") as stream, h5py.File(stream, "r") as file:
        is_keras = _KERAS_ATTRIBUTES & set(file.attrs) or _KERAS_GROUPS & set(file)
    return ForeignFormat.KERAS_HDF5 if is_keras else None


def detect_foreign_format(path: str) -> ForeignFormat | None:
    """Return None for a results file, an .npz, and a corrupt or unknown file."""
    with open(path, "rb") as file:
        header = file.read(256)
    if header[4:10] == b'\0\0\0\0{"':  # the 64-bit length of a JSON header, and its start
        return ForeignFormat.SAFETENSORS
    with contextlib.suppress(Exception):  # the caller reports a corrupt container
        if header.startswith(ZIP_SIGNATURE):
            return _detect_zip_format(path)
        if header.startswith(_HDF5_SIGNATURE):
            return _detect_hdf5_format(path)
    if header.startswith(b"\x08") and PurePath(path).suffix.lower() == ".onnx":  # no signature
        return ForeignFormat.ONNX
    header = header.lstrip()
    return next((key for key, prefixes in _SIGNATURES.items() if header.startswith(prefixes)), None)


def reject_foreign_format(path: str, accepted: ForeignFormat | None = None) -> None:
    """Raise `ResNetError` with the format's name and the fix, if `path` has a foreign format."""
    if (foreign_format := detect_foreign_format(path)) and foreign_format is not accepted:
        description, fix = foreign_format.value
        raise ResNetError(f"{path} is {description}, which cannot be loaded here: {fix}") from None
