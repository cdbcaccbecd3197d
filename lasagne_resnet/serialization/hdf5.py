"""The content of an HDF5 file as plain values, and its digest."""

import hashlib
import io
import json
import math
import traceback
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5l, h5o, h5p, h5s, h5t

ROOT = "/"
DIGEST_ATTRIBUTE = "sha256"
MAX_COMPRESSION_RATIO = 2000


class Group(NamedTuple):
    attributes: dict[str, Any]
    arrays: dict[str, np.ndarray]


Content = dict[str, Group]  # the root and its direct subgroups, by name


def to_python_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return tuple(map(to_python_value, value)) if value.ndim else to_python_value(value[()])
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode() if isinstance(value, bytes) else value


def compute_digest(content: Content) -> str:
    """SHA-256 of the names, shapes, types and values, whatever their layout in a file."""
    digest = hashlib.sha256()
    for group_name, (attributes, arrays) in sorted(content.items()):
        values = {name: to_python_value(np.asarray(value)) for name, value in attributes.items()}
        layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        digest.update(json.dumps([group_name, values, layout], sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(arrays[name].tobytes())
    return digest.hexdigest()


# Arrays use h5py's low-level interface: its `Dataset` class takes longer than their data.
_DATASET_PROPERTIES = h5p.create(h5p.DATASET_CREATE)
_DATASET_PROPERTIES.set_obj_track_times(False)


def _write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    if array.dtype.kind != "f" or not name.isascii():
        group[name] = array
        return
    file_type, space = h5t.py_create(array.dtype), h5s.create_simple(array.shape)
    dataset = h5d.create(group.id, name.encode(), file_type, space, _DATASET_PROPERTIES)
    dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(array), file_type)


def encode_content(content: Content) -> bytes:
    """The bytes of a file, with the digest as a root attribute."""
    stream = io.BytesIO()  # HDF5 itself handles a full disk badly
    with h5py.File(stream, "w") as file:
        for name, (attributes, arrays) in content.items():
            # Tracking the order lifts the limit of 64 KiB on an attribute, such as class names.
            is_large = any(isinstance(v, tuple) and len(v) > 1000 for v in attributes.values())
            group = file if name == ROOT else file.create_group(name, track_order=is_large)
            group.attrs.update(
                {k: str(v) if isinstance(v, str) else v for k, v in attributes.items()}
            )
            for array_name, array in arrays.items():
                _write_array(group, array_name, array)
        file.attrs[DIGEST_ATTRIBUTE] = compute_digest(content)
    return stream.getvalue()


def _open_member(group: h5py.Group, name: str) -> Any:
    if group.id.links.get_info(name.encode()).type != h5l.TYPE_HARD:  # follow no link out of it
        raise ValueError(f"{name} is a link")
    return h5o.open(group.id, name.encode())


def _read_array(dataset: h5d.DatasetID) -> np.ndarray:
    """Allocate nothing that the file does not hold."""
    shape, dtype, properties = dataset.shape, dataset.dtype, dataset.get_create_plist()
    byte_count = math.prod(shape) * dtype.itemsize
    is_sparse = byte_count > MAX_COMPRESSION_RATIO * dataset.get_storage_size()
    if is_sparse or properties.get_external_count() or properties.get_layout() == h5d.VIRTUAL:
        raise ValueError(f"{h5py.Dataset(dataset).name} is not stored in it")
    array = np.zeros(shape, dtype)
    dataset.read(h5s.ALL, h5s.ALL, array, h5t.py_create(dtype))
    return array


def _read_group(name: str, group: h5py.Group) -> Content:
    content = {name: Group({k: to_python_value(v) for k, v in group.attrs.items()}, {})}
    for member_name in sorted(group):
        member = _open_member(group, member_name)
        if isinstance(member, h5d.DatasetID):
            content[name].arrays[member_name] = _read_array(member)
        elif name == ROOT:
            content |= _read_group(member_name, group[member_name])
    return content


def decode_content(stream: IO[bytes]) -> Content:
    try:
        with h5py.File(stream, "r") as file:
            return _read_group(ROOT, file)
    except Exception as error:
        # Its frames hold HDF5's reference to `stream`. If that outlives Python, the exit crashes.
        traceback.clear_frames(error.__traceback__)
        raise
