"""``Lanes``: a strip of float32 values that Numba keeps in vector registers.

Numba's own vectoriser cannot hold a tile of accumulators in registers, which is what lets a
matrix product run at the processor's peak with a max-pool fused into it. LLVM lowers these
operations to whatever the machine has (AVX-512, AVX2, NEON). They exist only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _features is None:
    _features = binding.get_host_cpu_features().flatten()

# Six strips of accumulators and one of weights must fit in the register file.
LANES = 64 if "+avx512f" in _features else 16
HAS_BFLOAT16 = "+avx512bf16" in _features
# One instruction multiplies and adds pairs of 16-bit integers, so twice as many items as floats.
HAS_PAIRS = "+avx2" in _features and (LANES == 16 or "+avx512bw" in _features)

_INT = ir.IntType(32)
_STRIP = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_INT, LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile ``function`` on first use, and keep the machine code on disk."""
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy", **options)
    except RuntimeError:  # Neither the install nor the home folder is writable.
        return numba.njit(function, nogil=True, error_model="numpy", **options)


inlined: Any = numba.njit(forceinline=True, error_model="numpy")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _STRIP)


class _Matrix(NamedTuple):
    context: Any
    numba_type: Any
    struct: Any


_lanes = _Lanes()


def _operation(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn ``emit(builder, *operands)`` into a function that kernels can call.

    An operand declared as ``None`` is a matrix, which ``emit`` receives as a ``_Matrix``.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
                values = [
                    context.cast(builder, value, have, want)
                    if want
                    else _Matrix(context, have, context.make_array(have)(context, builder, value))
                    for value, have, want in zip(
                        cgutils.unpack_tuple(builder, arguments[0]), given, operands, strict=True
                    )
                ]
                return emit(builder, *values) or context.get_dummy_value()

            return result(types.StarArgTuple.from_types(given)), generate

        typed.__name__ = typed.__qualname__ = emit.__name__
        return intrinsic(typed)

    return define


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, _indices([0] * LANES))


def _indices(values: Any) -> Any:
    return ir.VectorType(_INT, len(values))(list(values))


def _address(builder: Any, matrix: Any, row: Any, column: Any, pointee: Any) -> Any:
    context, numba_type, struct = matrix
    element = cgutils.get_item_pointer(context, builder, numba_type, struct, [row, column])
    return builder.bitcast(element, pointee.as_pointer())


def _room(builder: Any, matrix: Any, column: Any) -> tuple[Any, Any]:
    """Whether a whole strip fits from ``column`` on, and which lanes do."""
    left = builder.trunc(builder.sub(builder.extract_value(matrix.struct.shape, 1), column), _INT)
    inside = builder.icmp_signed("<", _indices(range(LANES)), _repeat(builder, left))
    return builder.icmp_signed(">=", left, _INT(LANES)), inside


@_operation(_lanes, None, types.intp, types.intp)
def load_whole(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column:column + LANES]`` of a C-ordered matrix with 4-byte items."""
    return builder.load(_address(builder, matrix, row, column, _STRIP), align=4)


@_operation(_lanes, None, types.intp, types.intp)
def load(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """As ``load_whole``, with zeros past the end of the row."""
    address = _address(builder, matrix, row, column, _STRIP)
    fits, inside = _room(builder, matrix, column)
    strip = cgutils.alloca_once(builder, _STRIP)
    with builder.if_else(fits, likely=True) as (whole, partial):
        with whole:
            builder.store(builder.load(address, align=4), strip)
        with partial:
            name = f"llvm.masked.load.v{LANES}f32.p0"
            masked = _call(builder, name, _STRIP, address, _INT(4), inside, _STRIP(None))
            builder.store(masked, strip)
    return builder.load(strip)


@_operation(types.none, None, types.intp, types.intp, _lanes)
def store(builder: Any, matrix: Any, row: Any, column: Any, strip: Any) -> None:
    """Write the lanes that fall inside the row."""
    address = _address(builder, matrix, row, column, _STRIP)
    fits, inside = _room(builder, matrix, column)
    with builder.if_else(fits, likely=True) as (whole, partial):
        with whole:
            builder.store(strip, address, align=4)
        with partial:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            _call(builder, name, ir.VoidType(), strip, address, _INT(4), inside)


@_operation(_lanes, None, types.intp, types.intp)
def broadcast(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column]`` in every lane."""
    return _repeat(builder, builder.load(_address(builder, matrix, row, column, ir.FloatType())))


@_operation(_lanes, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return _repeat(builder, value)


@_operation(_lanes, types.int32)
def splat_index(builder: Any, index: Any) -> Any:
    """The bits of ``index`` in every lane, to be chosen by ``pick`` and stored as int32."""
    return builder.bitcast(_repeat(builder, index), _STRIP)


@_operation(_lanes, _lanes, _lanes, _lanes)
def multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _STRIP, a, b, total)


@_operation(_lanes, _lanes, _lanes, _lanes)
def multiply_add_pairs(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Each lane of ``a`` and ``b`` holds two int16 values, and each of ``total`` one int32."""
    if not HAS_PAIRS:
        return total  # Never reached: nothing is paired on such a processor.
    width, name = (16, "avx512.pmaddw.d.512") if LANES == 64 else (8, "avx2.pmadd.wd")
    pairs, sums, parts = ir.VectorType(ir.IntType(16), 2 * width), ir.VectorType(_INT, width), []
    for start in range(0, LANES, width):
        lanes = _indices(range(start, start + width))
        x, y, z = (builder.shuffle_vector(strip, strip, lanes) for strip in (a, b, total))
        x, y = builder.bitcast(x, pairs), builder.bitcast(y, pairs)
        product = _call(builder, f"llvm.x86.{name}", sums, x, y)
        parts.append(builder.add(builder.bitcast(z, sums), product))
    while len(parts) > 1:
        both = _indices(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)]
    return builder.bitcast(parts[0], _STRIP)


@_operation(_lanes, _lanes)
def from_integers(builder: Any, strip: Any) -> Any:
    """The values of lanes that hold int32."""
    return builder.sitofp(builder.bitcast(strip, _INTEGERS), _STRIP)


@_operation(_lanes, _lanes, _lanes, _lanes, _lanes)
def pick(builder: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen`` where ``a > b``, and ``otherwise`` elsewhere."""
    return builder.select(builder.fcmp_ordered(">", a, b), chosen, otherwise)


@_operation(_lanes, types.uint64, _lanes, _lanes)
def pick_bits(builder: Any, bits: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen`` in the lanes whose bit is set, and ``otherwise`` elsewhere."""
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(LANES)), _MASK)
    return builder.select(mask, chosen, otherwise)


def _comparison(symbol: str) -> Any:
    @_operation(types.uint64, _lanes, _lanes)
    def compare(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(symbol, a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return compare


# One bit a lane, lowest lane first.
above = _comparison(">")
at_least = _comparison(">=")


@_operation(types.float32, _lanes)
def largest(builder: Any, strip: Any) -> Any:
    return _call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", ir.FloatType(), strip)


@_operation(types.int64, types.uint64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


def _define_arithmetic(function: Any, instruction: str) -> None:
    @_operation(_lanes, _lanes, _lanes)
    def apply(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b)

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")


@inlined
def maximum(a: Any, b: Any) -> Any:
    """The larger lane by lane; ``b`` where either is NaN."""
    return pick(a, b, a, b)
