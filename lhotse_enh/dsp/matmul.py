"""Products of a few hundred rows with a fixed matrix.

BLAS repacks the fixed matrix on every call, which at these sizes takes as long as the arithmetic. Here it is
packed once, in panels as wide as the vector registers allow, and a tile of the result stays in those registers.
"""

import os
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from lhotse_enh.dsp.compiled import f32, intrinsic, kernel

_ROWS = 6
_PANEL = 64 if binding.get_host_cpu_features().get("avx512f") and "NUMBA_CPU_NAME" not in os.environ else 16


def pack(matrix: np.ndarray) -> np.ndarray:
    """An (inputs, outputs) matrix as (panels, inputs, panel width), aligned to cache lines."""
    inputs, outputs = matrix.shape
    size = inputs * -(-outputs // _PANEL) * _PANEL
    memory = np.zeros(size + 16, f32)
    packed = memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(-1, inputs, _PANEL)
    for panel, start in zip(packed, range(0, outputs, _PANEL), strict=True):
        panel[:, : outputs - start] = matrix[:, start : start + _PANEL]
    return packed


@intrinsic
def _tile(_context: Any, rows: Any, first: Any, panel: Any, out: Any) -> Any:
    """``out = rows[first : first + _ROWS] @ panel``, for C-ordered arrays. Rows past the end repeat the last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, result = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2, 3))
        count, depth = cgutils.unpack_tuple(builder, left.shape)
        vector, index = ir.VectorType(ir.FloatType(), _PANEL), count.type
        starts = []
        for row in range(_ROWS):
            wanted = builder.add(arguments[1], index(row))
            held = builder.select(builder.icmp_signed("<", wanted, count), wanted, builder.sub(count, index(1)))
            starts.append(builder.gep(left.data, [builder.mul(held, depth)]))
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in starts]
        with cgutils.for_range(builder, depth) as loop:
            weights = builder.load(builder.gep(builder.bitcast(right.data, vector.as_pointer()), [loop.index]), align=4)
            for start, total in zip(starts, totals, strict=True):
                value = builder.insert_element(vector(None), builder.load(builder.gep(start, [loop.index])), index(0))
                spread = builder.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), _PANEL)(None))
                builder.store(
                    builder.fadd(builder.load(total), builder.fmul(spread, weights, flags=["fast"]), flags=["fast"]),
                    total,
                )
        for row, total in enumerate(totals):
            builder.store(
                builder.load(total),
                builder.gep(builder.bitcast(result.data, vector.as_pointer()), [index(row)]),
                align=4,
            )

    return numba.void(rows, first, panel, out), generate


@kernel
def add_product(out: np.ndarray, rows: np.ndarray, packed: np.ndarray) -> None:
    """``out += rows @ matrix``, for C-ordered float32 arrays and a matrix from ``pack``."""
    tile = np.empty((_ROWS, _PANEL), f32)
    for number in range(len(packed)):
        panel, start = packed[number], np.uint64(number * _PANEL)
        width = np.uint64(min(_PANEL, out.shape[1] - number * _PANEL))
        for first in range(0, len(rows), _ROWS):
            _tile(rows, first, panel, tile)
            for row in range(min(_ROWS, len(rows) - first)):
                if width == _PANEL:
                    for column in range(np.uint64(_PANEL)):
                        out[first + row, start + column] += tile[row, column]
                else:
                    for column in range(width):
                        out[first + row, start + column] += tile[row, column]


@kernel
def product(rows: np.ndarray, packed: np.ndarray, outputs: int) -> np.ndarray:
    out = np.zeros((len(rows), outputs), f32)
    add_product(out, rows, packed)
    return out
