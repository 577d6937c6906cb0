"""The model file: a NumPy ``.npz`` of plain arrays with a JSON header. Loading it never runs code."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lhotse_enh.errors import InputError

FORMAT_VERSION = 1
MAX_BYTES = 1 << 30
BUNDLED = Path(__file__).parent / "bundled"
_KINDS = {
    "gmm": "the dolphin and factorial methods",
    "network": "the dolphin-net method",
    "presence": "talker tracking",
    "diarization": "diarization",
}


def write(path: Path, kind: str, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write a model. An earlier file of that name stays whole until the new one is."""
    header = json.dumps({"version": FORMAT_VERSION, "kind": kind, "settings": settings})
    contents: dict[str, Any] = {"header": np.array(header), **arrays}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        np.savez_compressed(file, **contents)
    partial.replace(path)


@contextmanager
def read(path: str | Path | None, kind: str | None) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the settings and float32 arrays of a file, or of the bundled model of that kind.

    With no ``kind``, only the header is read. A failure to build the model from them counts as damage too.
    """
    path = Path(path or BUNDLED / f"{kind}.npz")
    if not path.is_file():
        raise InputError(f"{path}: no such model file. Check the path, or leave the model out to use the bundled one.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: the model unpacks to over {MAX_BYTES >> 30} GiB. Train a smaller one.")
            header = json.loads(_array(archive, "header.npy").item())
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path}: the model has format version {header['version']}, and this lhotse-enh reads up to "
                    f"{FORMAT_VERSION}. Upgrade lhotse-enh."
                )
            if kind is None:
                yield header, {}
                return
            if header["kind"] != kind:
                raise InputError(f"{path}: this model is for {_KINDS[header['kind']]}, not {_KINDS[kind]}. Change one.")
            names = [name for name in archive.namelist() if name != "header.npy"]
            arrays = {name.removesuffix(".npy"): _array(archive, name).astype(np.float32, order="C") for name in names}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds NaN or infinity")
        yield header["settings"], arrays
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: damaged, or not an lhotse-enh model ({cause}). Copy or train it again.") from error


def kind_of(path: str | Path) -> str:
    with read(path, None) as (header, _):
        return str(header["kind"])


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise ValueError(f"{name} is cut short")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
