"""Vector instructions for the kernel.

Numba vectorises long loops only, and takes what is left of a row one number at a time. On rows of
a few dozen numbers, that rest is most of the work.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

FAST_MATH = "reassoc", "contract"
VECTOR_BYTES = 32


class Vector(types.Type):
    """As many numbers as one register holds."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        self.suffix = f"v{self.count}f{dtype.bitwidth}"  # by which LLVM names its instructions
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class VectorInLlvm(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.count))  # type: ignore[no-untyped-call]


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
def load(context: Any, values: Any, first: Any, count: Any) -> Any:
    """Up to `count` values, and zeros for the rest. No memory beyond those is read."""
    kind = Vector(values.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _place(context, builder, values, *arguments[:2])
        lanes = ir.VectorType(arguments[2].type, kind.count)(list(range(kind.count)))
        wanted = builder.icmp_signed("<", lanes, _repeated(builder, arguments[2], kind.count))
        given = [place, ir.IntType(32)(1), wanted, (vector := context.get_value_type(kind))(None)]
        return _call(builder, f"llvm.masked.load.{kind.suffix}.p0", vector, given)

    return kind(values, types.intp, types.int32), generate


@intrinsic
def store(context: Any, values: Any, first: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _place(context, builder, values, *arguments[:2]), align=1)

    return types.void(values, types.intp, vector), generate


@intrinsic
def add_product(context: Any, total: Any, vector: Any, factor: Any) -> Any:
    """total + vector · factor, where the factor is a vector or one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors = arguments[2] if factor == total else _repeated(builder, arguments[2], total.count)
        product = builder.fmul(arguments[1], factors, flags=FAST_MATH)
        return builder.fadd(arguments[0], product, flags=FAST_MATH)

    return total(total, vector, factor), generate


@intrinsic
def sums_of(context: Any, vectors: Any) -> Any:
    """A vector that begins with the sum of each of four. Neighbours are added, time and again."""
    kind = vectors.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def of_neighbours(one: Any, other: Any) -> Any:
            places = ir.VectorType(ir.IntType(32), kind.count)
            halves = (places(list(range(odd, 2 * kind.count, 2))) for odd in (0, 1))
            return builder.fadd(*(builder.shuffle_vector(one, other, own) for own in halves))

        first, second, third, fourth = cgutils.unpack_tuple(builder, arguments[0])
        sums = of_neighbours(of_neighbours(first, second), of_neighbours(third, fourth))
        return sums if kind.count == vectors.count else of_neighbours(sums, sums)

    return kind(vectors), generate


def _call(builder: Any, name: str, result: Any, given: list[Any], fastmath: Any = ()) -> Any:
    kind = ir.FunctionType(result, [own.type for own in given])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, given, fastmath=fastmath)


def _place(context: Any, builder: Any, kind: Any, array: Any, first: Any) -> Any:
    """The address of the vector that begins at this index, in an array of this kind."""
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(Vector(kind.dtype))
    return builder.bitcast(builder.gep(data, [first]), vector.as_pointer())


def _repeated(builder: Any, number: Any, count: int) -> Any:
    vector = ir.VectorType(number.type, count)(ir.Undefined)
    for lane in range(count):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector
