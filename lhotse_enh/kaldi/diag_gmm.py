"""Kaldi's ``DiagGmm`` files, such as ``final.dubm``. They say nothing of the features they were trained on."""

import math
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lhotse_enh.errors import InputError
from lhotse_enh.kaldi.binary import BINARY_MARK, ITEM_TYPES, pack_sizes, read_sizes, read_token

if TYPE_CHECKING:
    from lhotse_enh.models.gmm import Gmm

MAX_FILE_BYTES = 2**28
_FIELDS = {"<GCONSTS>": 1, "<WEIGHTS>": 1, "<MEANS_INVVARS>": 2, "<INV_VARS>": 2}  # with their dimensions


def read_diag_gmm(path: str | Path) -> Gmm:
    """Reads the binary or the text form."""
    from lhotse_enh.models.gmm import Gmm  # it loads numba, which importing the package must not

    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: a DiagGmm may take up to {MAX_FILE_BYTES >> 20} MiB; give a smaller one")
    try:
        fields = _parse_binary(data) if data.startswith(BINARY_MARK) else _parse_text(data.decode("utf-8-sig"))
        weights, scaled_means, precisions = fields["<WEIGHTS>"], fields["<MEANS_INVVARS>"], fields["<INV_VARS>"]
        if not precisions.size or scaled_means.shape != precisions.shape or len(weights) != len(precisions):
            raise ValueError("its sizes disagree")
        with np.errstate(all="ignore"):
            means, variances = scaled_means / precisions, 1 / precisions
        if not (all(np.isfinite(each).all() for each in (weights, means, variances)) and variances.min() > 0):
            raise ValueError("a value is not finite, or a variance not positive")
        if weights.min() < 0 or not weights.any():
            raise ValueError("its weights are not positive")
    except (ValueError, KeyError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: not a whole Kaldi DiagGmm ({cause}); write it again with gmm-global-copy") from None
    return Gmm(weights=weights, means=means, variances=variances)


def write_diag_gmm(gmm: Gmm, path: str | Path, binary: bool = True) -> None:
    """Writes a Kaldi ``DiagGmm``, such as a model's ``speech.bands``."""
    weights, means, variances = (np.asarray(each, np.float64) for each in (gmm.weights, gmm.means, gmm.variances))
    log_weights = np.log(np.maximum(weights, np.finfo(np.float32).tiny))
    constants = log_weights - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
    values = (constants, weights, means / variances, 1 / variances)
    encode, space = (_binary, b" ") if binary else (_text, b"\n")
    body = b"".join(f"{name} ".encode() + encode(value) for name, value in zip(_FIELDS, values, strict=True))
    Path(path).write_bytes(BINARY_MARK * binary + b"<DiagGMM>" + space + body + b"</DiagGMM>" + space)


def _binary(values: np.ndarray) -> bytes:
    return (b"FV " if values.ndim == 1 else b"FM ") + pack_sizes(*values.shape) + values.astype("<f4").tobytes()


def _text(values: np.ndarray) -> bytes:
    rows = "\n  ".join(" ".join(f"{value:.9g}" for value in row) for row in np.atleast_2d(values))
    return (f" [ {rows} ]\n" if values.ndim == 1 else f" [\n  {rows} ]\n").encode()


def _parse_binary(data: bytes) -> dict[str, np.ndarray]:
    file, fields = BytesIO(data[len(BINARY_MARK) :]), {}
    if read_token(file) != b"<DiagGMM>":
        raise ValueError("it does not begin with <DiagGMM>")
    while (name := read_token(file).decode()) != "</DiagGMM>":
        kind = read_token(file).decode()
        if name not in _FIELDS or kind not in [letter + "VM"[_FIELDS[name] - 1] for letter in ITEM_TYPES]:
            raise ValueError(f"{name[:20]!r} is not one of its fields" if name else "it ends early")
        shape, dtype = read_sizes(file, _FIELDS[name]), np.dtype(ITEM_TYPES[kind[0]])
        size = math.prod(shape) * dtype.itemsize
        if file.tell() + size > len(data) - len(BINARY_MARK):
            raise ValueError("it ends early")
        with np.errstate(invalid="ignore"):
            fields[name] = np.frombuffer(file.read(size), dtype).reshape(shape).astype(np.float64)
    return fields


def _parse_text(text: str) -> dict[str, np.ndarray]:
    text = text.strip()
    *parts, last = text.removeprefix("<DiagGMM>").split("]")
    if not text.startswith("<DiagGMM>") or last.strip() != "</DiagGMM>":
        raise ValueError("it does not run from <DiagGMM> to </DiagGMM>")
    fields = {}
    for part in parts:
        name, _, body = map(str.strip, part.partition("["))
        rows = [line.split() for line in body.splitlines() if line.strip()]
        if name not in _FIELDS or len({len(row) for row in rows}) != 1:
            raise ValueError(f"{name[:20]!r} is not one of its fields, or its rows differ in length")
        fields[name] = np.array(rows, np.float64) if _FIELDS[name] == 2 else np.array(rows, np.float64).ravel()
    return fields
