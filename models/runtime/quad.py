"""Four numbers in one vector register, for compiled code. A 2x2 matrix is a Quad, and so are an attempt's four rates.

Quads add, subtract, multiply and divide entry by entry, and `quad[2]` is an entry. numba vectorises loops, but not four
like operations within one pass of a loop, so this type asks LLVM for them directly. Rounding is that of plain floats.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from knowtrace.models.runtime.compilation import Floats, inlined

#: Quads exist only in compiled code.
Quad = Any

_VECTOR = ir.VectorType(ir.DoubleType(), 4)
_FLOAT_BYTES = 8


class _QuadType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Quad")


_QUAD = _QuadType()


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _instruction(result: Any, emit: Callable[..., Any], *arguments: Any) -> tuple[Any, Callable[..., Any]]:
    """What numba wants of an intrinsic: its signature, and a function that emits it."""
    return result(*arguments), lambda context, builder, signature, values: emit(builder, *values)


def _of_four(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def emit(builder: Any, *numbers: Any) -> Any:
        vector = _VECTOR(None)
        for position, number in enumerate(numbers):
            vector = builder.insert_element(vector, number, cgutils.int32_t(position))
        return vector

    return _instruction(_QUAD, emit, *[types.float64] * 4)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [values[1]])


def _holds_quads(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64)


def _load(typing: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=_FLOAT_BYTES)

    return (_QUAD(array, types.intp), emit) if _holds_quads(array) else None


def _store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=_FLOAT_BYTES)

    return (types.none(array, types.intp, _QUAD), emit) if _holds_quads(array) else None


def _any_between(typing: Any, low: Any, value: Any, high: Any) -> Any:
    def emit(builder: Any, low: Any, value: Any, high: Any) -> Any:
        is_between = builder.and_(builder.fcmp_ordered("<", low, value), builder.fcmp_ordered("<", value, high))
        bits = builder.bitcast(is_between, ir.IntType(4))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _instruction(types.boolean, emit, _QUAD, _QUAD, _QUAD)


def _entrywise(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, left, right: _instruction(_QUAD, emit, _QUAD, _QUAD))


def _chooser(comparison: str) -> Any:
    return _entrywise(lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b))


def _define(operation: Callable[..., Any], instruction: Any) -> None:
    def implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: instruction(left, right)) if left == _QUAD else None

    overload(operation, strict=False)(implementation)


#: `quad(a, b, c, d)` makes one.
quad = intrinsic(_of_four)
#: `load(array, row)` and `store(array, row, quad)` see a contiguous array as rows of four. They check no bounds.
load = intrinsic(_load)
store = intrinsic(_store)
#: `any_between(low, quad, high)` is whether some entry is strictly between those of two other Quads.
any_between = intrinsic(_any_between)
#: The smaller and the larger of two Quads, entry by entry.
minimum = _chooser("<")
maximum = _chooser(">")

_define(operator.add, _entrywise(ir.IRBuilder.fadd))
_define(operator.sub, _entrywise(ir.IRBuilder.fsub))
_define(operator.mul, _entrywise(ir.IRBuilder.fmul))
_define(operator.truediv, _entrywise(ir.IRBuilder.fdiv))
_define(
    operator.getitem,
    intrinsic(
        lambda typing, value, position: _instruction(types.float64, ir.IRBuilder.extract_element, _QUAD, types.intp)
    ),
)


@inlined
def repeated(number: float) -> Quad:
    return quad(number, number, number, number)


@inlined
def add_to(array: Floats, row: Any, value: Quad) -> None:
    store(array, row, load(array, row) + value)
