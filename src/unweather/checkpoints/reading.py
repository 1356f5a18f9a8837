"""Getting the tensors out of a file, whatever they are wrapped in, without running any of it."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import safetensors
import torch
from torch import Tensor

from unweather.errors import FileError

Tensors = dict[str, Tensor]

# In order of preference: averaged weights are the ones that the authors score.
_WRAPPERS = ("params_ema", "params", "state_dict")


class Contents(NamedTuple):
    tensors: Tensors
    metadata: dict[str, str]


def read(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            head = file.read(9)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}") from error
    try:
        if head[8:] == b"{":
            return _read_safetensors(path)
        if head.startswith(b"PK\3\4"):
            return Contents(_unwrap(_read_archive(path)), {})
        if head.startswith(b"\x80"):  # from before PyTorch 1.6
            return Contents(_unwrap(_read_pickles(path)), {})
    except Exception as error:  # unpickling damaged bytes can raise anything
        cause = "it is truncated or damaged, or holds something other than plain weights"
        raise FileError(f"{path}: {cause}; get the file of weights again") from error
    raise FileError(f"{path}: not a checkpoint; expected safetensors or a file from torch.save")


def _read_safetensors(path: Path) -> Contents:
    with safetensors.safe_open(path, "pt") as file:
        # Copied, so that the file is free to be replaced.
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        return Contents(_unwrap(tensors), file.metadata() or {})


class _Inert:
    """Stands in for whatever class or function a file names, and ignores all that it is given."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


def _rebuild_tensor(storage: Any, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    return torch._utils._rebuild_tensor(storage, offset, size, stride)  # type: ignore[no-any-return]


class _TensorsOnly(pickle.Unpickler):
    """`weights_only` would refuse a file for the objects that Lightning stores beside weights."""

    def find_class(self, module: str, name: str) -> Any:
        # New objects each time, because a pickle can set attributes on what it is handed.
        return {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor"): lambda *parts: _rebuild_tensor(*parts),
            ("torch._utils", "_rebuild_tensor_v2"): lambda *parts: _rebuild_tensor(*parts),
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }.get((module, name)) or type("Inert", (_Inert,), {})


def _read_archive(path: Path) -> Any:
    # torch.load would run TorchScript without asking the unpickler.
    with torch.serialization._open_zipfile_reader(str(path)) as reader:
        if torch.serialization._is_torchscript_zip(reader):
            raise ValueError("TorchScript")
    with zipfile.ZipFile(path) as archive:
        if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
            raise ValueError("a checksum is wrong")
    unpickling = ModuleType("tensors_only")
    vars(unpickling).update(Unpickler=_TensorsOnly)
    with path.open("rb") as file:  # given a path, torch.load would go by its suffix
        return torch.load(file, map_location="cpu", pickle_module=unpickling, weights_only=False)


def _read_pickles(path: Path) -> Any:
    """Five pickles, and then each storage's bytes. Newer PyTorch has no safe way to read these."""
    storages: dict[str, Tensor] = {}

    class WithStorages(_TensorsOnly):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith("torch") and name.endswith("Storage"):
                return torch.serialization.StorageType(name).dtype
            return super().find_class(module, name)

        def persistent_load(self, saved: Any) -> Any:
            _, dtype, key, _, count, view = saved
            if view is not None:
                raise ValueError("a part of a storage")
            if key not in storages:
                # NumPy's memory cannot be enlarged by a tensor that claims more.
                storages[key] = torch.from_numpy(np.zeros(count * dtype.itemsize, np.uint8))
            untyped = storages[key].untyped_storage()
            return torch.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)

    with path.open("rb") as file:
        *_, content, keys = [WithStorages(file, encoding="utf-8").load() for _ in range(5)]
        for key in keys:
            values = storages.pop(key).numpy()
            # Eight bytes come first, which give the count again.
            if len(file.read(8)) != 8 or file.readinto(values.data) != len(values):
                raise EOFError
    if storages:
        raise ValueError("a storage has no values")
    return content


def _unwrap(content: Any) -> Tensors:
    while wrapper := next((key for key in _WRAPPERS if isinstance(content.get(key), dict)), None):
        content = content[wrapper]
    if not all(isinstance(key, str) and torch.is_tensor(value) for key, value in content.items()):
        raise ValueError("not one set of weights")
    return dict(content)
