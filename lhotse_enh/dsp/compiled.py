"""How kernels are compiled, and float32 functions without calls or branches, so that loops over them vectorise."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from lhotse_enh.dsp import lanes
from lhotse_enh.dsp.kernel_cache import cache_for
from lhotse_enh.dsp.pipeline import Pipeline

f32 = np.float32

_OPTIONS: dict[str, Any] = {
    "fastmath": True,
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
_WITHOUT_RUNTIME: dict[str, Any] = {**_HELPER_OPTIONS, "_nrt": False}
intrinsic: Any = numba.extending.intrinsic
# For kernels alone to call, and cached as part of them. It cannot allocate or return an array: without numba's runtime,
# a view costs no atomic reference count, and those would take as long as a short row's arithmetic.
inline = numba.njit(forceinline=True, **_WITHOUT_RUNTIME)
subroutine = numba.njit(**_WITHOUT_RUNTIME)  # the same, for one that does enough work to be worth a call
allocating = numba.njit(**_HELPER_OPTIONS)  # the same, for one that makes an array


@contextmanager
def _without_collection() -> Iterator[None]:
    """numba makes so many objects that the collector's passes through all of torch's would take a fifth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled at its first call, and cached on disk where that is possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = cache_for(function)
    compiled.compile = _without_collection()(compiled.compile)
    return compiled


def _bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def _bits(_context: Any, _value: Any) -> Any:
    return numba.int32(numba.float32), _bitcast


@intrinsic
def _float(_context: Any, _value: Any) -> Any:
    return numba.float32(numba.int32), _bitcast


def _on_bits(compute: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """A function of a float32 or of lanes, from ``compute(builder, value, float type, integer type)`` in LLVM."""

    def function(_context: Any, value: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            integer = ir.VectorType(ir.IntType(32), lanes.LANES) if kind == lanes.REAL else ir.IntType(32)
            return compute(builder, arguments[0], arguments[0].type, integer)

        kind = lanes.REAL if value == lanes.REAL else numba.float32
        return kind(kind), generate

    return intrinsic(function)


def _of_llvm(name: str) -> Any:
    def call(builder: Any, x: Any, real: Any, _integer: Any) -> Any:
        symbol = f"llvm.{name}.v{lanes.LANES}f32" if real == lanes.VECTOR else f"llvm.{name}.f32"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(real, [real]), symbol)
        return builder.call(function, [x], fastmath=["fast"])

    return _on_bits(call)


rounded, sqrt = _of_llvm("rint"), _of_llvm("sqrt")


@_on_bits
def _power_of_two(builder: Any, whole: Any, real: Any, integer: Any) -> Any:
    return builder.bitcast(builder.shl(builder.add(builder.fptosi(whole, integer), integer(127)), integer(23)), real)


def _octaves(builder: Any, x: Any, integer: Any) -> Any:
    """Counted from the square root of a half."""
    return builder.ashr(builder.sub(builder.bitcast(x, integer), integer(0x3F3504F3)), integer(23))


@_on_bits
def _exponent(builder: Any, x: Any, real: Any, integer: Any) -> Any:
    return builder.sitofp(_octaves(builder, x, integer), real)


@_on_bits
def _mantissa(builder: Any, x: Any, real: Any, integer: Any) -> Any:
    octaves = builder.shl(_octaves(builder, x, integer), integer(23))
    return builder.bitcast(builder.sub(builder.bitcast(x, integer), octaves), real)


@inline
def exp(x: Any) -> Any:
    """Good to 1e-5 of the value. The argument is held to ±40, which keeps products of results normal numbers."""
    scaled = min(max(x, f32(-40)), f32(40)) * f32(1.442695041)
    whole = rounded(scaled)
    r = scaled - whole
    square = r * r  # the polynomials go by pairs of terms, which need not wait for each other
    high = (f32(0.24022235) + r * f32(0.055503084)) + square * (f32(0.0096718803) + r * f32(0.0013407262))
    return ((f32(1) + r * f32(0.69314721)) + square * high) * _power_of_two(whole)


@inline
def rough_exp2(x: Any) -> Any:
    """Two to a power under 100, good to 1e-4 of the value, in two thirds of the steps."""
    held = max(x, f32(-58))
    whole = rounded(held)
    r = held - whole
    fraction = f32(0.99992807) + r * (f32(0.69326099) + r * (f32(0.24261112) + r * f32(0.05517162)))
    return fraction * _power_of_two(whole)


@inline
def log(x: Any) -> Any:
    """Good to 1e-5 for positive normal numbers."""
    r = _mantissa(x) - f32(1)
    square = r * r
    high = (f32(0.20604707) - r * f32(0.18902139)) + square * f32(0.1182756)
    low = (f32(1.0000032) - r * f32(0.50001966)) + square * (f32(0.33303295) - r * f32(0.24881323))
    return _exponent(x) * f32(0.69314718) + r * (low + square * square * high)


@inline
def sigmoid(x: Any) -> Any:
    return f32(1) / (f32(1) + exp(f32(0) - x))


@inline
def log_cdf_and_hazard(z: Any) -> tuple[Any, Any]:
    """log cdf(z) and log(pdf(z) / cdf(z)) of the standard normal, both good to 5e-3 for z within ±40."""
    below, above = max(-z, f32(0)), max(z, f32(0))
    t = below / (below + f32(7))
    u = max(f32(1) - above * f32(1 / 3.6), f32(0))
    rest = t * (
        f32(-5.7379653) + t * (f32(5.4899208) + t * (f32(-9.9978839) + t * (f32(12.84261) - t * f32(8.0170462))))
    )
    rest += u * (f32(-0.021040411) + u * (f32(0.049500496) + u * (f32(0.1171342) - u * f32(0.83975633))))
    return rest - f32(0.5) * below * below, f32(-0.91893853) - f32(0.5) * above * above - rest


@inline
def rough_log_cdf_and_hazard(z: Any) -> tuple[Any, Any]:
    """The same in half the steps. Below -6, where a Gaussian is all but ruled out, both are only good to 0.4."""
    x, beyond = min(max(z, f32(-6)), f32(3)), min(z + f32(6), f32(0))
    square = x * x
    low = (f32(-0.69733074) + x * f32(0.80177303)) + beyond * (f32(6.06) - f32(0.5) * beyond)
    high = (f32(0.0027148372) - x * f32(1.9239097e-4)) - square * f32(3.15579e-5)
    log_cdf = low + square * ((f32(-0.31123932) + x * f32(0.035050851)) + square * high)
    return log_cdf, f32(-0.91893853) - f32(0.5) * z * z - log_cdf


@inline
def dot(a: np.ndarray, b: np.ndarray) -> Any:
    total = f32(0)
    for index in range(len(a)):
        total += a[index] * b[index]
    return total


@inline
def add_scaled(total: np.ndarray, scale: Any, values: np.ndarray) -> None:
    for index in range(len(total)):
        total[index] += f32(scale) * values[index]


@inline
def highest(values: np.ndarray) -> Any:
    # Floats of one sign sort as their bits do, and an integer maximum vectorises where a float one does not.
    best = np.int32(-(2**31))
    for index in range(len(values)):
        bits = _bits(values[index])
        best = max(best, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return _float(np.int32(best ^ ((best >> 31) & 0x7FFFFFFF)))


@inline
def argmax(values: np.ndarray) -> int:
    top, index = highest(values), 0
    while index < len(values) - 1 and values[np.uint64(index)] < top:
        index += 1
    return index


@inline
def softmax(scores: np.ndarray) -> Any:
    """Turn log scores into posteriors, in place. Returns the log of their sum."""
    top = highest(scores)
    total = f32(0)
    for index in range(len(scores)):
        scores[index] = exp(scores[index] - top)
        total += scores[index]
    scale = f32(1) / total
    for index in range(len(scores)):
        scores[index] *= scale
    return top + log(total)
