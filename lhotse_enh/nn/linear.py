"""Linear layers on 16-bit integers, of which a CPU multiplies twice as many at once as of floats.

The weights are kept in 8 bits, since a short input takes longer to fetch them than to use them. Each row of the input
is scaled to a norm of 32,000, so that no sum of products can overflow 32 bits (Cauchy and Schwarz).
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from lhotse_enh.dsp import compiled
from lhotse_enh.dsp.arrays import aligned_zeros, empty, shorts
from lhotse_enh.dsp.compiled import allocating, f32, inline, intrinsic
from lhotse_enh.dsp.lanes import FEATURES, LANES, VECTOR, repeated

ANY = -1e30  # the ``least`` of a layer with no rectifier
_NORM, _LARGEST = 32000.0, 127  # of a row of the input, and of its weights
_VECTORS = 2  # of outputs in a block; with four rows, their sums fill half of AVX2's registers
_COLUMNS = _VECTORS * LANES
_PAIRS = ir.VectorType(ir.IntType(32), LANES)
_BYTES, _SHORTS, _WORDS = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (8, 16, 32))


class Linear(NamedTuple):
    """One or more layers of one size."""

    weights: np.ndarray  # (layers, blocks of outputs, pairs of inputs, outputs in a block, 2) int8
    scales: np.ndarray  # (layers, outputs)

    @classmethod
    def of(cls, matrices: np.ndarray) -> Linear:
        """From (layers, outputs, inputs)."""
        layers, outputs, inputs = matrices.shape
        scales = np.abs(matrices).max(2) / f32(_LARGEST) + f32(1e-30)
        padded = np.zeros((layers, outputs + -outputs % _COLUMNS, inputs + inputs % 2), np.int8)
        padded[:, :outputs, :inputs] = np.rint(matrices / scales[..., None])
        pairs = padded.view(np.int16).reshape(layers, -1, _COLUMNS, padded.shape[2] // 2).swapaxes(2, 3)
        weights = aligned_zeros(pairs.shape, np.int16)
        weights[:] = pairs
        return cls(weights[..., None].view(np.int8), scales)


def _pair_products(builder: Any, pair: Any, weights: Any) -> Any:
    """In each lane, the dot product of one pair of 16-bit integers and that lane's pair of weights."""
    factors = [builder.bitcast(repeated(builder, pair), _SHORTS), builder.sext(weights, _SHORTS)]
    if "+avx2" in FEATURES:  # it is one instruction, which LLVM does not always find by itself
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        kind = ir.FunctionType(_PAIRS, [_SHORTS, _SHORTS])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), factors)
    products = builder.mul(*(builder.sext(each, _WORDS) for each in factors))
    halves = (_PAIRS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))


def _prefetch(builder: Any, vectors: Any) -> None:
    """Ask for the weights of one pair of inputs. A network outgrows the cache, and this way no product waits for it."""
    byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(vectors, byte), word(0), word(2), word(1)])


def _block_product(num_rows: int) -> Any:
    """A function of (rows, inputs) and one block's weights, which writes their (rows, outputs) float32 product."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, weights, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        length = builder.extract_value(weights.shape, 0)
        sums = {cell: cgutils.alloca_once_value(builder, _PAIRS(None)) for cell in np.ndindex(num_rows, _VECTORS)}
        number = length.type

        def place(array: Any, kind: Any, row: Any, width: Any, column: Any) -> Any:
            index = builder.add(builder.mul(row, width), column)
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index])

        with cgutils.for_range(builder, length) as loop:
            _prefetch(builder, place(weights, _BYTES, builder.add(loop.index, length), number(_VECTORS), number(0)))
            for (row, vector), total in sums.items():
                pair = builder.load(place(rows, _PAIRS.element, number(row), length, loop.index))
                factors = builder.load(place(weights, _BYTES, loop.index, number(_VECTORS), number(vector)), align=1)
                builder.store(builder.add(_pair_products(builder, pair, factors), builder.load(total)), total)
        stride = builder.udiv(builder.extract_value(out.strides, 0), number(4 * LANES))
        for (row, vector), total in sums.items():
            target = place(out, VECTOR, number(row), stride, number(vector))
            builder.store(builder.sitofp(builder.load(total), VECTOR), target, align=4)

    return intrinsic(lambda _context, rows, weights, out: (numba.void(rows, weights, out), generate))


_four_rows, _two_rows = _block_product(4), _block_product(2)


@inline
def _round(row: np.ndarray, least: Any, out: np.ndarray) -> Any:
    """Returns what one step of ``out`` stands for."""
    energy = f32(1e-20)
    for index in range(len(row)):
        value = max(row[index], least)
        energy += value * value
    scale = f32(_NORM) / compiled.sqrt(energy)
    for index in range(len(row)):
        out[index] = np.int32(compiled.rounded(max(row[index], least) * scale))
    return f32(1) / scale


@allocating
def apply(linear: Linear, layer: int, rows: np.ndarray, base: np.ndarray, least: float) -> np.ndarray:
    """``base + max(rows, least) @ matrix.T``. The base has one row, or as many as the result."""
    weights, scales, count = linear.weights[layer], linear.scales[layer], len(rows)
    rounded, steps = shorts(count + 1, 2 * weights.shape[1]), empty(count)
    sums, out = empty(count + 1, len(weights) * _COLUMNS), empty(count, len(scales))
    for row in range(count):
        steps[row] = _round(rows[row], f32(least), rounded[row])
    for block in range(len(weights)):
        for start in range(0, count, 4):
            if count - start > 2:
                _four_rows(rounded[start:], weights[block], sums[start:, block * _COLUMNS :])
            else:
                _two_rows(rounded[start:], weights[block], sums[start:, block * _COLUMNS :])
    for row in range(count):
        added, step = base[min(row, len(base) - 1)], steps[row]
        for column in range(len(scales)):
            out[row, column] = added[column] + sums[row, column] * scales[column] * step
    return out
