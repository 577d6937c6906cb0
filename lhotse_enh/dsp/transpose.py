"""Transposition in vector registers, which LLVM does not find by itself."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from lhotse_enh.dsp.compiled import inline, intrinsic

SIDE = 8


@intrinsic
def _square(_context: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Transpose the square at flat index ``at`` of one C-ordered matrix to flat index ``to`` of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def rows(which: int) -> list[Any]:
            array, start = (
                context.make_array(signature.args[which])(context, builder, arguments[which]),
                arguments[which + 1],
            )
            width = cgutils.unpack_tuple(builder, array.shape)[1]
            places = (
                builder.gep(array.data, [builder.add(start, builder.mul(width, width.type(row)))])
                for row in range(SIDE)
            )
            return [builder.bitcast(place, ir.VectorType(ir.FloatType(), SIDE).as_pointer()) for place in places]

        values, half = [builder.load(row, align=4) for row in rows(0)], SIDE // 2
        zips = [
            ir.VectorType(ir.IntType(32), SIDE)([low + n // 2 + n % 2 * SIDE for n in range(SIDE)]) for low in (0, half)
        ]
        for _ in range(SIDE.bit_length() - 1):
            values = [builder.shuffle_vector(values[n], values[n + half], mask) for n in range(half) for mask in zips]
        for value, row in zip(values, rows(2), strict=True):
            builder.store(value, row, align=4)

    return numba.void(source, at, target, to), generate


@inline
def transpose(source: np.ndarray, left: int, target: np.ndarray, to_left: int, rows: int, columns: int) -> None:
    """``target[:columns, to_left:][:, :rows] = source[:rows, left:][:, :columns].T``, for C-ordered float32."""
    if rows < SIDE or columns < SIDE:
        for row in range(rows):
            for column in range(columns):
                target[column, to_left + row] = source[row, left + column]
        return
    for down in range(0, rows, SIDE):
        for across in range(0, columns, SIDE):
            row, column = min(down, rows - SIDE), min(across, columns - SIDE)
            _square(source, row * source.shape[1] + left + column, target, column * target.shape[1] + to_left + row)
