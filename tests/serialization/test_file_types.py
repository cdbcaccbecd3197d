import gzip
import io
import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest

from lasagne_resnet import ResNetError, load_model
from tests.helpers import run_expecting_error

ARRAYS = [np.zeros((2, 2), np.float32)]


def encode_zip(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), b"content")
    return stream.getvalue()


def encode_hdf5(group, **attributes):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.create_group(group)
        file.attrs.update(attributes)
    return stream.getvalue()


def encode_numpy(save):
    stream = io.BytesIO()
    save(stream, ARRAYS[0])
    return stream.getvalue()


# By file name: the content, and part of the expected message.
FILES = {
    **{
        f"{type(value).__name__}-{protocol}.pkl": (pickle.dumps(value, protocol), "a Python pickle")
        for value in (ARRAYS, {"param values": ARRAYS})
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
    },
    "model.pt": (encode_zip("model/data.pkl", "model/data/0"), "PyTorch.*weights_only=True"),
    "old.pth": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "a PyTorch checkpoint"),
    "keras2.h5": (encode_hdf5("conv2d", keras_version="2.2.4"), "a Keras HDF5 file"),
    "keras3.weights.h5": (encode_hdf5("vars"), "a Keras HDF5 file"),
    "model.keras": (encode_zip("config.json", "model.weights.h5"), "a Keras 3 model"),
    # This header length has the first bytes of a pickle.
    "model.onnx": (b"\x08\x08\x12\x07pytorch", "an ONNX model"),
    "array.npy": (encode_numpy(np.save), "a single NumPy array"),
    "model.pkl.gz": (gzip.compress(pickle.dumps(ARRAYS)), "extract"),
    "download.zip": (encode_zip("weights.npz"), "extract"),
    "pointer.h5": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "page.npz": (b"\n\n<!DOCTYPE html>", "an HTML page"),
    "photo.jpg": (b"\xff\xd8\xff\xe0", "pass the weights first"),
    "other.h5": (encode_hdf5("data"), "not a valid results file"),
    "truncated.h5": (encode_hdf5("data")[:200], "not a valid results file"),
    "empty.h5": (b"", "not a valid results file"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_entry_point_names_the_format(tmp_path, name):
    content, message = FILES[name]
    path = tmp_path / name
    path.write_bytes(content)
    with pytest.raises(ResNetError, match=f"{name} is .*{message}") as raised:
        load_model(path)
    for arguments in ("evaluate", path), ("predict", path, "a.png"), ("info", path):
        assert str(raised.value) in run_expecting_error(*arguments)


def test_truncated_npz_is_reported_as_an_npz(tmp_path):
    (tmp_path / "a.npz").write_bytes(encode_numpy(np.savez)[:100])
    assert "a.npz is not a valid result of np.savez" in run_expecting_error(
        "evaluate", tmp_path / "a.npz"
    )


def test_pickle_is_not_unpickled(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    (tmp_path / "model.npz").write_bytes(pickle.dumps(DirectoryCreator()))
    with pytest.raises(ResNetError, match="a Python pickle"):
        load_model(tmp_path / "model.npz")
    assert not (tmp_path / "created").exists()
