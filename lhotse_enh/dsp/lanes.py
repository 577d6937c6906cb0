"""Numbers that hold one value for each of several frequency bins, in a vector register.

A kernel states the equations of one bin, and they run on ``LANES`` bins at once. That suits small matrices and short
steps, where a loop over frames has nothing to vectorise. ``REAL`` and ``COMPLEX`` take the four operators with each
other and with plain numbers; the first also takes ``min`` and ``max``, and the second ``real``, ``imag`` and
``conjugate()``. ``dsp.arrays`` makes arrays of them, and ``dsp.transpose`` fills those.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate, bound_function
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_cast,
    lower_getattr,
    models,
    register_model,
    type_callable,
)

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")  # of the CPU that is compiled for
LANES = 16 if "+avx512bw" in FEATURES else 8
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class Lanes(types.Type):
    def __init__(self, name: str, parts: int) -> None:
        super().__init__(name)
        self.parts = parts

    def can_convert_from(self, _context: Any, other: Any) -> Any:
        return numba.core.typeconv.Conversion.safe if _is_plain(other) or other == REAL else None


REAL, COMPLEX = Lanes("lanes", 1), Lanes("complex lanes", 2)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, VECTOR if kind == REAL else ir.ArrayType(VECTOR, 2))


def _is_plain(kind: Any) -> bool:
    return isinstance(kind, types.Float | types.Integer)


def repeated(builder: Any, value: Any) -> Any:
    """An LLVM value in every lane."""
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))


def _parts(context: Any, builder: Any, value: Any, kind: Any) -> list[Any]:
    """The real part, and the imaginary one if there is any."""
    if kind == COMPLEX:
        return [builder.extract_value(value, part) for part in range(2)]
    return [value if kind == REAL else repeated(builder, context.cast(builder, value, kind, types.float32))]


def _whole(builder: Any, parts: list[Any]) -> Any:
    builder.function.attributes.add("optsize")  # or LLVM unrolls loops until their pointers spill, and compiles longer
    return parts[0] if len(parts) == 1 else numba.core.cgutils.pack_array(builder, parts)


def _padded(parts: list[Any], count: int) -> list[Any]:
    return parts + [VECTOR(None)] * (count - len(parts))


def _by_part(instruction: str, builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    return list(map(getattr(builder, instruction), _padded(a, len(b)), _padded(b, len(a)), strict=True))


def _product(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    products = [builder.fmul(x, y) for x in a for y in b]
    return products if len(products) < 4 else [builder.fsub(*products[::3]), builder.fadd(*products[1:3])]


def _extreme(comparison: str, builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    return [builder.select(builder.fcmp_ordered(comparison, *a, *b, flags=["fast"]), *a, *b)]


def _define(functions: list[Any], compute: Callable[..., list[Any]], result: Callable[[Any, Any], Any]) -> None:
    """Functions of two numbers. ``result`` gives their type from the arguments', or None if they do not take those."""

    def typer(a: Any, b: Any) -> Any:
        others = [each for each in (a, b) if not isinstance(each, Lanes)]
        return result(a, b) if len(others) < 2 and all(map(_is_plain, others)) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = (_parts(context, builder, *each) for each in zip(arguments, signature.args, strict=True))
        return _whole(builder, compute(builder, *parts))

    for function in functions:
        type_callable(function)(lambda _context: typer)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(function, *kinds)(generate)


def _wider(a: Any, b: Any) -> Any:
    return COMPLEX if COMPLEX in (a, b) else REAL


def _if_real(result: Lanes) -> Callable[[Any, Any], Any]:
    return lambda a, b: None if COMPLEX in (a, b) else result


_define([operator.add, operator.iadd], functools.partial(_by_part, "fadd"), _wider)
_define([operator.sub, operator.isub], functools.partial(_by_part, "fsub"), _wider)
_define([operator.mul, operator.imul], _product, _wider)
_define([operator.truediv, operator.itruediv], functools.partial(_by_part, "fdiv"), _if_real(REAL))
_define([max], functools.partial(_extreme, ">"), _if_real(REAL))
_define([min], functools.partial(_extreme, "<"), _if_real(REAL))
_define([complex], lambda _builder, real, imag: real + imag, _if_real(COMPLEX))


@lower_cast(types.Number, Lanes)
@lower_cast(Lanes, Lanes)
def _widened(context: Any, builder: Any, kind: Any, wanted: Lanes, value: Any) -> Any:
    return _whole(builder, _padded(_parts(context, builder, value, kind), wanted.parts))


@infer_getattr
class _Attributes(AttributeTemplate):
    key = COMPLEX

    def resolve_real(self, _kind: Any) -> Any:
        return REAL

    resolve_imag = resolve_real

    @bound_function("lanes.conjugate")
    def resolve_conjugate(self, _kind: Any, _arguments: Any, _keywords: Any) -> Any:
        return COMPLEX()


lower_getattr(Lanes, "real")(lambda _context, builder, _kind, value: builder.extract_value(value, 0))
lower_getattr(Lanes, "imag")(lambda _context, builder, _kind, value: builder.extract_value(value, 1))


@lower_builtin("lanes.conjugate", Lanes)
def _conjugate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    real, imag = _parts(context, builder, arguments[0], COMPLEX)
    return _whole(builder, [real, builder.fneg(imag)])
