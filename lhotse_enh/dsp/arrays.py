"""Arrays for kernels, of plain numbers or of ``lanes``.

numba compiles ``np.zeros``, ``reshape`` and ``view`` anew for each kind of array, which would add seconds to the first
command. These are a few instructions each.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.np.arrayobj import populate_array

from lhotse_enh.dsp import lanes
from lhotse_enh.dsp.compiled import intrinsic

_CACHE_LINE = 64  # bytes


def _array_of(item: Any, ndim: int) -> Any:
    """Lanes are faster on a cache line, but must not rely on it: a copied or unpickled array lies anywhere."""
    return types.Array(item, ndim, "C", aligned=not isinstance(item, lanes.Lanes))


def _laid_out(context: Any, builder: Any, kind: Any, sizes: list[Any], data: Any, owner: Any) -> Any:
    """A C-ordered array on the memory at ``data``."""
    array, strides = context.make_array(kind)(context, builder), [_item_size(context, kind)]
    for size in sizes[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    populate_array(array, builder.bitcast(data, array.data.type), sizes, strides, strides[-1], owner)
    return array._getvalue()


def _item_size(context: Any, kind: Any) -> Any:
    return context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))


def _sizes(context: Any, builder: Any, values: Any, kinds: Any) -> list[Any]:
    pairs = zip(cgutils.unpack_tuple(builder, values), kinds, strict=True)
    return [context.cast(builder, value, kind, types.intp) for value, kind in pairs]


def _allocator(item: Any, cleared: bool) -> Any:
    """A function of the sizes, as ``zeros(2, frames)``."""

    def allocate(_context: Any, *sizes: Any) -> Any:
        kind = _array_of(item, len(sizes))

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            shape, length = _sizes(context, builder, arguments[0], sizes), _item_size(context, kind)
            for size in shape:
                length = builder.mul(length, size)
            owner = context.nrt.meminfo_alloc_aligned(builder, length, _CACHE_LINE)
            data = context.nrt.meminfo_data(builder, owner)
            if cleared:
                cgutils.memset(builder, data, length, 0)
            return _laid_out(context, builder, kind, shape, data, owner)

        return kind(types.StarArgTuple.from_types(sizes)), generate

    return intrinsic(allocate)


empty, zeros = _allocator(types.float32, False), _allocator(types.float32, True)
integers, shorts = _allocator(types.int64, True), _allocator(types.int16, True)
real_lanes, complex_lanes = _allocator(lanes.REAL, True), _allocator(lanes.COMPLEX, True)


def _viewer(item: Any) -> Any:
    """A function of a C-ordered array and new sizes, or none for one axis."""

    def view(_context: Any, array: Any, *sizes: Any) -> Any:
        kind = _array_of(item, len(sizes) or 1)

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            old = context.make_array(array)(context, builder, arguments[0])
            total = builder.udiv(builder.mul(old.nitems, _item_size(context, array)), _item_size(context, kind))
            shape = _sizes(context, builder, arguments[1], sizes) or [total]
            new = _laid_out(context, builder, kind, shape, old.data, old.meminfo)
            return impl_ret_borrowed(context, builder, kind, new)

        fits = array.layout == "C" and array.dtype in (types.float32, types.complex64, lanes.REAL, lanes.COMPLEX)
        return (kind(array, types.StarArgTuple.from_types(sizes)), generate) if fits else None

    return intrinsic(view)


as_floats, as_complex_lanes = _viewer(types.float32), _viewer(lanes.COMPLEX)


@intrinsic
def clear(_context: Any, array: Any) -> Any:
    """Set a C-ordered array to zero."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        target = context.make_array(array)(context, builder, arguments[0])
        cgutils.memset(builder, target.data, builder.mul(target.nitems, _item_size(context, array)), 0)

    return (types.void(array), generate) if array.layout == "C" else None


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """From Python: an array that starts on a cache line."""
    memory: np.ndarray = np.zeros(math.prod(shape) + _CACHE_LINE, dtype)
    return memory[-memory.ctypes.data % _CACHE_LINE // memory.itemsize :][: math.prod(shape)].reshape(shape)


def tile_memory(num_bins: int, size: int) -> np.ndarray:
    """From Python: zeros for ``size`` real numbers a bin, as a row of lanes for each tile of bins."""
    return aligned_zeros((-(-num_bins // lanes.LANES), size * lanes.LANES))
