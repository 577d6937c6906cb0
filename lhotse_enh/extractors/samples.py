"""The arrays and tensors that callers give and get."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from lhotse_enh.audio.excerpt import Excerpt
from lhotse_enh.audio.reading import check_rate, check_shape
from lhotse_enh.errors import InputError

Samples = np.ndarray | torch.Tensor
_TOGETHER = 1_400_000  # samples of all channels in a group of short cuts; more would outgrow the cache


def whole(samples: Samples, sampling_rate: int) -> Excerpt:
    """All of an array or a tensor. Integers are taken as PCM, and brought to the range ±1."""
    array = samples.detach().cpu().numpy() if isinstance(samples, torch.Tensor) else np.asarray(samples)
    if array.dtype.kind not in "fi":
        raise InputError(f"The audio's samples are of type {array.dtype}. Pass floats, or signed integers.")
    if array.dtype.kind == "i":
        if array.dtype.itemsize > 4:
            raise InputError(
                "The audio is a list of integers or an int64 array, so its full scale is unknown. "
                "Pass int16 or int32 PCM, or floats within ±1."
            )
        array = array / np.float32(np.iinfo(array.dtype).max + 1)
    array = np.atleast_2d(array)
    check_shape(array.shape)
    check_rate(sampling_rate)
    return Excerpt.whole(array, int(sampling_rate))


def like(samples: Samples, result: np.ndarray) -> Samples:
    return torch.from_numpy(result) if isinstance(samples, torch.Tensor) else result


def in_groups(items: Iterable[Samples]) -> list[list[Samples]]:
    """Consecutive recordings, as many as are worth taking together."""
    groups, size = list[list[Samples]](), math.inf
    for item in items:
        if (size := size + math.prod(item.shape)) > _TOGETHER:
            groups.append([])
            size = math.prod(item.shape)
        groups[-1].append(item)
    return groups


def stacked(results: list[Any]) -> Samples | list[Samples]:
    """As in lhotse, if they are several of one shape."""
    if len(results) < 2 or len({result.shape for result in results}) > 1:
        return results
    return torch.stack(results) if isinstance(results[0], torch.Tensor) else np.stack(results)
