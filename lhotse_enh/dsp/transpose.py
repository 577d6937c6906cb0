"""Transposition in vector registers, which LLVM does not find by itself."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from lhotse_enh.dsp.arrays import as_floats
from lhotse_enh.dsp.compiled import inline, intrinsic, subroutine
from lhotse_enh.dsp.lanes import LANES

_SIDE = 8
_BLOCK = 16  # rows taken together, so that the cache lines of the target are filled at once


@intrinsic
def _square(_context: Any, source: Any, at: Any, width: Any, target: Any, to: Any, height: Any) -> Any:
    """Transpose the square at index ``at``, in rows of ``width``, to index ``to``, in rows of ``height``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows(which: int) -> list[Any]:
            array, start, step = arguments[which : which + 3]
            data = context.make_array(signature.args[which])(context, builder, array).data
            places = (builder.gep(data, [builder.add(start, builder.mul(step, step.type(n)))]) for n in range(_SIDE))
            return [builder.bitcast(place, ir.VectorType(ir.FloatType(), _SIDE).as_pointer()) for place in places]

        values, mask = [builder.load(row, align=4) for row in rows(0)], ir.VectorType(ir.IntType(32), _SIDE)
        for size in (1, 2, 4):  # in each block of twice this size, the two corners off the diagonal change places
            upper = mask([_SIDE + n - size if n & size else n for n in range(_SIDE)])
            lower = mask([_SIDE + n if n & size else n + size for n in range(_SIDE)])
            values = [
                builder.shuffle_vector(values[n & ~size], values[n | size], lower if n & size else upper)
                for n in range(_SIDE)
            ]
        for value, row in zip(values, rows(3), strict=True):
            builder.store(value, row, align=4)

    return numba.void(source, at, width, target, to, height), generate


@subroutine
def transpose(source: np.ndarray, width: int, target: np.ndarray, height: int, rows: int, columns: int) -> None:
    """``target[column * height + row] = source[row * width + column]``, for flat float32."""
    if rows < _SIDE or columns < _SIDE:
        for row in range(rows):
            for column in range(columns):
                target[np.uint64(column * height + row)] = source[np.uint64(row * width + column)]
        return
    for top in range(0, rows, _BLOCK):
        for across in range(0, columns, _SIDE):
            for down in range(top, min(top + _BLOCK, rows), _SIDE):
                row, column = min(down, rows - _SIDE), min(across, columns - _SIDE)
                _square(source, row * width + column, width, target, column * height + row, height)


@inline
def load(array: np.ndarray, first: int, tile: np.ndarray) -> None:
    """Fill a tile of lanes from a (bins, ...) array, from bin ``first`` on. Lanes past the last bin are left."""
    values = as_floats(tile)
    size = len(values) // LANES
    transpose(as_floats(array[first:]), size, values, len(values) // size, min(LANES, len(array) - first), size)


@inline
def store(tile: np.ndarray, array: np.ndarray, first: int) -> None:
    """The reverse of ``load``."""
    values = as_floats(tile)
    size = len(values) // LANES
    transpose(values, len(values) // size, as_floats(array[first:]), size, size, min(LANES, len(array) - first))
