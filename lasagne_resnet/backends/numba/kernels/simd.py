"""Machine operations that Numba lacks: vectors of one cache line, prefetches and atomics.

A vector is one register with AVX-512, and LLVM splits it where registers are narrower.
Arrays are flat, offsets are in elements, and nothing is bounds-checked.
"""

import operator
import os
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

VECTOR_WIDTH = 16  # float32 elements in a vector; channels are padded to a multiple of it


_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()  # without AVX, if Numba is set not to use it
# It only sizes the tiles, so tests can run either choice on any CPU.
LANES = {"8": 8, "16": 16}.get(
    os.getenv("LASAGNE_RESNET_LANES", ""), 16 if "+avx512f" in _FEATURES else 8
)
IR_REGISTER = ir.VectorType(ir.FloatType(), LANES)
_IR_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
_CONTRACT_FLAGS = ["contract"]  # a multiply and an add may become one instruction
_X86 = platform.machine().lower() in ("x86_64", "amd64")


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{VECTOR_WIDTH}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _IR_VECTOR)


vector, index, float_array, void = VectorType(), types.intp, types.Array, types.void


def _define_instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call.

    A parameter given as a class takes any type of that class. An array arrives as its address.
    `result` is a type, or a function of the argument types.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(
                builder,
                *(
                    context.make_array(value_type)(context, builder, value).data
                    if isinstance(value_type, types.Array)
                    else value
                    for value_type, value in zip(signature.args, values)
                ),
            )

        def resolve(*argument_types: Any) -> Any:
            parameter_types = [
                g if isinstance(p, type) else p for g, p in zip(argument_types, parameters)
            ]
            return (result if isinstance(result, types.Type) else result(*parameter_types))(
                *parameter_types
            ), generate

        # Numba reads the number of arguments off the function's own signature.
        typers = [
            lambda _: resolve(),
            lambda _, a: resolve(a),
            lambda _, a, b: resolve(a, b),
            lambda _, a, b, c: resolve(a, b, c),
            lambda _, a, b, c, d: resolve(a, b, c, d),
            lambda _, a, b, c, d, e: resolve(a, b, c, d, e),
            lambda _, a, b, c, d, e, f: resolve(a, b, c, d, e, f),
        ]
        return intrinsic(typers[len(parameters)])

    return define


def _get_vector_pointer(builder: Any, array: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), _IR_VECTOR.as_pointer())


def emit_splat(builder: Any, scalar: Any, vector_type: Any = _IR_VECTOR) -> Any:
    first = builder.insert_element(ir.Constant(vector_type, ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(_I32, vector_type.count), None)
    )


def emit_ordered(builder: Any, register: Any) -> Any:
    """Return `register`. On AVX2, LLVM keeps the order in which such values are computed."""
    if LANES != 8 or "+avx2" not in _FEATURES:
        return register
    return builder.asm(ir.FunctionType(IR_REGISTER, [IR_REGISTER]), "", "=x,0", [register], True)


def emit_opaque(builder: Any, value: Any) -> Any:
    """Return `value`, hidden from LLVM, which would spill an induction variable for each use."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _call_intrinsic(builder: Any, name: str, *arguments: Any) -> None:
    value_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


splat = _define_instruction(vector, types.float32)(emit_splat)


def _define_pointer_cast(element_type: Any, ir_type: Any) -> Any:
    return _define_instruction(types.CPointer(element_type), index)(
        lambda builder, address: builder.inttoptr(address, ir_type.as_pointer())
    )


to_pointer = _define_pointer_cast(types.float32, ir.FloatType())
to_index_pointer = _define_pointer_cast(index, _I64)
to_float64_pointer = _define_pointer_cast(types.float64, ir.DoubleType())


@_define_instruction(vector, float_array, index)
def load(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(_get_vector_pointer(builder, array, offset), align=4)


@_define_instruction(void, float_array, index, vector)
def store(builder: Any, array: Any, offset: Any, value: Any) -> None:
    builder.store(value, _get_vector_pointer(builder, array, offset), align=4)


@_define_instruction(lambda array, _: types.CPointer(array.dtype), types.Array, index)
def get_pointer(builder: Any, array: Any, offset: Any) -> Any:
    """Return &array[offset]. Every instruction here accepts such a pointer as an array."""
    return builder.gep(array, [offset])


@_define_instruction(void)
def forbid_inlining(builder: Any) -> None:
    """Keep the calling kernel a function of its own, so that its loops get all the registers."""
    builder.function.attributes.add("noinline")


@_define_instruction(void, float_array, index, vector)
def store_nontemporal(builder: Any, array: Any, offset: Any, value: Any) -> None:
    """Store without reading the cache line. It must be aligned. A job's atomics are the fence."""
    instruction = builder.store(
        value, _get_vector_pointer(builder, array, offset), align=4 * VECTOR_WIDTH
    )
    instruction.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))


@_define_instruction(vector, vector, vector, vector, vector)
def select_greater(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Per lane, `then if left > right else otherwise`."""
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


@_define_instruction(vector, vector, vector, vector, vector)
def select_equal(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Per lane, `then if left == right else otherwise`."""
    return builder.select(builder.fcmp_ordered("==", left, right), then, otherwise)


@_define_instruction(vector, vector, vector)
def maximum(builder: Any, left: Any, right: Any) -> Any:
    """Per lane, the greater operand, or NaN if either is NaN."""
    greater = builder.select(builder.fcmp_ordered(">", left, right), left, right)
    return builder.select(builder.fcmp_unordered("uno", left, left), left, greater)


@_define_instruction(vector, vector, vector)
def mix_bits(builder: Any, state: Any, value: Any) -> Any:
    """Per lane, a round of xxHash32 on the operands' bits. It is a bijection of either operand."""
    words = ir.VectorType(_I32, VECTOR_WIDTH)
    state, value = builder.bitcast(state, words), builder.bitcast(value, words)
    total = builder.add(state, builder.mul(value, words(2246822519)))
    rotated = builder.or_(builder.shl(total, words(13)), builder.lshr(total, words(19)))
    return builder.bitcast(builder.mul(rotated, words(2654435761)), _IR_VECTOR)


def _define_operator(python_operator: Any, name: str) -> None:
    apply = _define_instruction(vector, vector, vector)(
        lambda builder, left, right: getattr(builder, name)(left, right, flags=_CONTRACT_FLAGS)
    )
    overload(python_operator, inline="always")(
        lambda left, right: (lambda left, right: apply(left, right)) if left == vector else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@_define_instruction(index, types.Array, index)
def load_index(builder: Any, table: Any, position: Any) -> Any:
    """Return table[position], without Python's test for a negative index."""
    return builder.load(builder.gep(table, [position]))


NONTEMPORAL, INTO_L2, INTO_L1 = 0, 2, 3  # LLVM's localities


def emit_prefetch(builder: Any, address: Any, locality: int) -> None:
    """Prefetch a cache line. This never faults, at any `address`."""
    cast = builder.inttoptr if address.type == _I64 else builder.bitcast
    _call_intrinsic(
        builder, "llvm.prefetch.p0", cast(address, _BYTES), *map(_I32, (0, locality, 1))
    )


def _define_prefetch(locality: int) -> Any:
    return _define_instruction(void, types.Array, index)(
        lambda builder, array, offset: emit_prefetch(
            builder, builder.gep(array, [offset]), locality
        )
    )


prefetch, prefetch_nontemporal = _define_prefetch(INTO_L1), _define_prefetch(NONTEMPORAL)


@_define_instruction(index, types.Array, index)
def atomic_fetch_add(builder: Any, counters: Any, position: Any) -> Any:
    """Atomically increment counters[position], and return its previous value."""
    return builder.atomic_rmw("add", builder.gep(counters, [position]), _I64(1), "acq_rel")


def _define_atomic_update(operation: str) -> Any:
    """Return `update(counters, position, value)`, which returns the previous value."""
    return _define_instruction(index, types.Array, index, index)(
        lambda builder, counters, position, value: builder.atomic_rmw(
            operation, builder.gep(counters, [position]), value, "acq_rel"
        )
    )


atomic_exchange, atomic_maximum = _define_atomic_update("xchg"), _define_atomic_update("max")


@_define_instruction(index, types.Array, index)
def atomic_load(builder: Any, counters: Any, position: Any) -> Any:
    return builder.load_atomic(builder.gep(counters, [position]), "acquire", 8)


@_define_instruction(void)
def pause(builder: Any) -> None:
    """Tell the CPU that this is a spin loop."""
    if _X86:
        _call_intrinsic(builder, "llvm.x86.sse2.pause")


FLUSH_DENORMALS = 0x9FC0  # x86's default mode, with values under 1e-38 read and written as 0


@_define_instruction(types.int32, types.int32)
def swap_float_mode(builder: Any, mode: Any) -> Any:
    """Set this thread's MXCSR and return the old one. Only x86 is slowed by denormals."""
    if not _X86:
        return mode
    old, new = cgutils.alloca_once(builder, _I32), cgutils.alloca_once_value(builder, mode)
    _call_intrinsic(builder, "llvm.x86.sse.stmxcsr", builder.bitcast(old, _BYTES))
    _call_intrinsic(builder, "llvm.x86.sse.ldmxcsr", builder.bitcast(new, _BYTES))
    return builder.load(old)
