"""Processor instructions that Numba would not choose by itself, for the kernel.

It vectorises long loops only, so these make one vector of a short row. `weights` is a tuple, whose
length is part of its type and so tells the compiler how long that row is.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

FAST_MATH = "reassoc", "contract"


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Ask for the cache line at an address. It is only a hint, so any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, whole = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        read, keep, data = whole(0), whole(3), whole(1)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), read, keep, data])

    return types.void(types.intp), generate


@intrinsic
def dot(context: Any, values: Any, first: Any, weights: Any) -> Any:
    """Σ values[first + j] · weights[j]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = _load(builder, _row_at(context, builder, values, arguments[:2], weights))
        factors = _vector(builder, cgutils.unpack_tuple(builder, arguments[2]))
        real = row.type.element
        name = f"llvm.vector.reduce.fadd.v{weights.count}f{weights.dtype.bitwidth}"
        kind = ir.FunctionType(real, [real, row.type])
        add_up = cgutils.get_or_insert_function(builder.module, kind, name)
        products = builder.fmul(row, factors, flags=FAST_MATH)
        return builder.call(add_up, [real(-0.0), products], fastmath=FAST_MATH)

    return weights.dtype(values, types.intp, weights), generate


@intrinsic
def add_scaled(
    context: Any, totals: Any, at: Any, factor: Any, values: Any, first: Any, weights: Any
) -> Any:
    """totals[at + j] += factor · values[first + j]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _row_at(context, builder, totals, arguments[:2], weights)
        row = _load(builder, _row_at(context, builder, values, arguments[3:5], weights))
        factors = _vector(builder, [arguments[2]] * weights.count)
        scaled = builder.fmul(row, factors, flags=FAST_MATH)
        builder.store(builder.fadd(_load(builder, target), scaled, flags=FAST_MATH), target, 1)

    return types.void(totals, types.intp, factor, values, types.intp, weights), generate


def _row_at(context: Any, builder: Any, kind: Any, place: Any, weights: Any) -> Any:
    """`place` is an array of this kind, and the index at which the row begins in it."""
    array, first = place
    data = context.make_array(kind)(context, builder, array).data
    row = ir.VectorType(context.get_data_type(kind.dtype), weights.count)
    return builder.bitcast(builder.gep(data, [first]), row.as_pointer())


def _load(builder: Any, row: Any) -> Any:
    return builder.load(row, align=1)


def _vector(builder: Any, numbers: list[Any]) -> Any:
    vector = ir.VectorType(numbers[0].type, len(numbers))(ir.Undefined)
    for place, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(place))
    return vector
