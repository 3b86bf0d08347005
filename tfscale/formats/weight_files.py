"""Readers for published weights: Leopard's Keras HDF5 files, and PyTorch checkpoints.

No code in a checkpoint is executed.
"""

import io
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from tfscale import filesystem
from tfscale.errors import InputError

KERAS_WEIGHTS_HINT = (
    "Give one of Leopard's single-base weight files, such as weights_K562_A549_1.h5."
)
PYTORCH_CHECKPOINT_HINT = (
    "Give a complete checkpoint, such as models/GM12878/CTCF/model_best.pth of GNet's authors."
)
STATE_DICT_KEY = "model_state_dict"
STORAGE_DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8"}


def read_keras_arrays(path: str) -> list[np.ndarray]:
    """Return every weight in layer order, in PyTorch's layout for [channel, 1, position] inputs."""
    with (
        filesystem.open_input(path, "a Keras weights file", KERAS_WEIGHTS_HINT) as stream,
        h5py.File(stream) as hdf5_file,
    ):
        try:
            arrays = list(_iter_keras_weights(hdf5_file.get("model_weights", hdf5_file)))
        except KeyError:
            reason = "the HDF5 file contains no Keras layers"
            raise InputError(path, reason, KERAS_WEIGHTS_HINT) from None
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(path, "some weights are not finite numbers", KERAS_WEIGHTS_HINT)
    return arrays


def _iter_keras_weights(layers: h5py.Group) -> Iterator[np.ndarray]:
    # Keras versions number the layers differently, so only the order identifies a layer.
    for layer_name in layers.attrs["layer_names"]:
        layer = layers[layer_name]
        for weight_name in layer.attrs["weight_names"]:
            array = np.asarray(layer[weight_name], np.float32)
            if array.ndim == 3:
                array = array[:, None]
            yield np.ascontiguousarray(array.T)


def read_pytorch_arrays(path: str) -> dict[str, np.ndarray]:
    """Return the state dict in a PyTorch checkpoint, of the zip or the legacy format, as arrays.

    The state dict is the checkpoint's entry STATE_DICT_KEY, or else the whole checkpoint.
    """
    data = filesystem.read_bytes(path)
    load_checkpoint = _load_zip_checkpoint if data.startswith(b"PK") else _load_legacy_checkpoint
    try:
        arrays = load_checkpoint(io.BytesIO(data))
    except Exception:
        # The unpickler's errors have no common base class.
        reason = (
            "truncated, or not a checkpoint of only tensors (code in a checkpoint is never run)"
        )
        raise InputError(path, reason, PYTORCH_CHECKPOINT_HINT) from None
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(path, "some weights are not finite numbers", PYTORCH_CHECKPOINT_HINT)
    return arrays


def _load_zip_checkpoint(stream: io.BytesIO) -> dict[str, np.ndarray]:
    import torch

    checkpoint = torch.load(stream, map_location="cpu", weights_only=True)
    state_dict = checkpoint.get(STATE_DICT_KEY, checkpoint)
    return {str(name): tensor.detach().numpy() for name, tensor in state_dict.items()}


class _TensorLayoutUnpickler(pickle.Unpickler):
    """An unpickler that loads each tensor as `(storage_key, offset, shape, strides)`.

    It rejects every global that a state dict does not need.
    """

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.storage_dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: arguments[:4]
            case "torch", _ if name in STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(name)

    def persistent_load(self, persistent_id: Any) -> str:
        _, storage_type, storage_key, _, _, _ = persistent_id
        self.storage_dtypes[storage_key] = np.dtype(STORAGE_DTYPES[storage_type])
        return storage_key


def _load_legacy_checkpoint(stream: io.BytesIO) -> dict[str, np.ndarray]:
    """Load the format before PyTorch 1.6, which GNet's authors used and `weights_only` rejects."""
    unpickler = _TensorLayoutUnpickler(stream)
    # Skip the magic number, the protocol version and the system information.
    for _ in range(3):
        unpickler.load()
    checkpoint = unpickler.load()
    storage_keys = unpickler.load()

    storages = {}
    for storage_key in storage_keys:
        element_count = int.from_bytes(stream.read(8), "little")
        dtype = unpickler.storage_dtypes[storage_key]
        data = stream.read(element_count * dtype.itemsize)
        storages[storage_key] = np.frombuffer(data, dtype, element_count)

    arrays = {}
    state_dict = checkpoint.get(STATE_DICT_KEY, checkpoint)
    for name, (storage_key, offset, shape, strides) in state_dict.items():
        storage = storages[storage_key]
        view = np.ndarray(
            shape,
            dtype=storage.dtype,
            buffer=storage,
            offset=offset * storage.itemsize,
            strides=[stride * storage.itemsize for stride in strides],
        )
        # With zero strides, copying the view could allocate an unbounded amount of memory.
        if view.size > storage.size:
            raise pickle.UnpicklingError(name)
        arrays[str(name)] = view.copy()
    return arrays
