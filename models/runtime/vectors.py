"""A vector register's worth of numbers, for compiled code: four doubles, which make a *Quad*, or eight singles.

Vectors add, subtract, multiply and divide entry by entry, and `vector[2]` is an entry. numba vectorises long loops, but
not short ones, nor four like operations within one pass of a loop. So this type asks LLVM for them directly.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from knowtrace.models.runtime.compilation import inlined

VECTOR_BYTES = 32

#: These exist only in compiled code.
Vector = Any
Quad = Any


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, number: Any) -> None:
        super().__init__(f"Vector({number})")
        self.number = number


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        length = 8 * VECTOR_BYTES // numba_type.number.bitwidth
        super().__init__(manager, numba_type, ir.VectorType(manager[numba_type.number].get_value_type(), length))


# Each function below is given its arguments' types. It returns its signature, and a function that emits its code.


def _pack(context: Any, builder: Any, signature: Any, numbers: Any) -> Any:
    """A single number fills every entry."""
    vector = context.get_value_type(signature.return_type)(None)
    for position in range(vector.type.count):
        vector = builder.insert_element(vector, numbers[position % len(numbers)], cgutils.int32_t(position))
    return vector


def _quad(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    return _VectorType(types.float64)(*[types.float64] * 4), _pack


def _repeated(typing: Any, number: Any) -> Any:
    return _VectorType(number)(number), _pack


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    vectors = builder.bitcast(array.data, context.get_value_type(_VectorType(array_type.dtype)).as_pointer())
    return builder.gep(vectors, [values[1]])


def _load(typing: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return (_VectorType(array.dtype)(array, types.intp), emit) if array.layout == "C" else None


def _store(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=1)

    return (types.none(array, types.intp, _VectorType(array.dtype)), emit) if array.layout == "C" else None


def _entry(typing: Any, vector: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.number(vector, types.intp), emit


def _summed(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (sums,) = values
        while (half := sums.type.count // 2) > 0:
            ends = (ir.VectorType(cgutils.int32_t, half)(list(range(first, first + half))) for first in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, end) for end in ends))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return vector.number(vector), emit


def _any_between(typing: Any, low: Any, vector: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_above = builder.fcmp_ordered("<", values[0], values[1])
        is_below = builder.fcmp_ordered("<", values[1], values[2])
        bits = builder.bitcast(builder.and_(is_above, is_below), ir.IntType(is_above.type.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector, vector, vector), emit


def _entrywise(instruction: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return instruction(builder, *values)

    return intrinsic(lambda typing, left, right: (left(left, left), emit))


def _arithmetic(name: str) -> Any:
    """A product and a sum may be fused, which rounds once where they would round twice."""
    return _entrywise(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))


def _chooser(comparison: str) -> Any:
    return _entrywise(lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b))


def _define(operation: Callable[..., Any], instruction: Any) -> None:
    def implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: instruction(left, right)) if isinstance(left, _VectorType) else None

    overload(operation, strict=False)(implementation)


#: `quad(a, b, c, d)` and `repeated(number)` make vectors.
quad = intrinsic(_quad)
repeated = intrinsic(_repeated)
#: `load(array, position)` and `store(array, position, vector)` see a contiguous array as vectors end to end. They check
#: no bounds.
load = intrinsic(_load)
store = intrinsic(_store)
#: The sum of a vector's entries.
summed = intrinsic(_summed)
#: `any_between(low, vector, high)` is whether some entry is strictly between those of two other vectors.
any_between = intrinsic(_any_between)
#: The smaller and the larger of two vectors, entry by entry.
minimum = _chooser("<")
maximum = _chooser(">")

_define(operator.add, _arithmetic("fadd"))
_define(operator.sub, _arithmetic("fsub"))
_define(operator.mul, _arithmetic("fmul"))
_define(operator.truediv, _arithmetic("fdiv"))
_define(operator.getitem, intrinsic(_entry))


@inlined
def add_to(array: Any, position: Any, vector: Vector) -> None:
    store(array, position, load(array, position) + vector)
