"""Decode the bytes of a FusedProgram (_kernels/fused.pxd), name it, and translate it into C++."""

import functools
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ctensor._spec.dtypes import DTYPES, DTypeSpec
from ctensor._spec.pointwise import POINTWISE
from ctensor._spec.pointwise_spec import PointwiseSpec
from ctensor._spec.reductions import REDUCTIONS, ReductionSpec

OPCODE_LOAD, OPCODE_CAST = -1, -2
HEADER_FORMAT = struct.Struct("=hBBi8s")
INSTRUCTION_FORMAT = struct.Struct("=hBB4s")
MAX_NAME_LENGTH = 64


class Instruction(NamedTuple):
    opcode: int
    dtype: DTypeSpec  # of the value
    arguments: tuple[int, ...]  # the indices of earlier values; empty for a load
    operand: int  # the index of the operand that a load reads, which counts the outputs; otherwise -1

    @property
    def spec(self) -> PointwiseSpec:
        return POINTWISE[self.opcode]


class Program(NamedTuple):
    reduction: ReductionSpec | None  # of output 0
    input_count: int
    results: tuple[int, ...]  # the value that each output receives
    instructions: tuple[Instruction, ...]

    @property
    def operand_dtypes(self) -> dict[int, DTypeSpec]:
        """Return the dtype of each output's value, and of each input that is loaded, in the order of the operands."""
        outputs = {operand: self.instructions[value].dtype for operand, value in enumerate(self.results)}
        inputs = {load.operand: load.dtype for load in self.instructions if load.opcode == OPCODE_LOAD}
        return outputs | dict(sorted(inputs.items()))

    def get_compute_dtype(self, instruction: Instruction) -> DTypeSpec:
        """Return the type T of a pointwise instruction's expression. No first operand is a `condition`."""
        return self.instructions[instruction.arguments[0]].dtype


@functools.lru_cache(256)
def decode_program(program_bytes: bytes) -> Program:
    reduction_id, output_count, input_count, _, results = HEADER_FORMAT.unpack_from(program_bytes)
    instructions = tuple(
        Instruction(opcode, DTYPES[dtype_id], (), arguments[0])
        if opcode == OPCODE_LOAD
        else Instruction(opcode, DTYPES[dtype_id], tuple(arguments[: 1 if opcode == OPCODE_CAST else count]), -1)
        for opcode, dtype_id, count, arguments in INSTRUCTION_FORMAT.iter_unpack(program_bytes[HEADER_FORMAT.size :])
    )
    reduction = REDUCTIONS[reduction_id] if reduction_id >= 0 else None
    return Program(reduction, input_count, tuple(results[:output_count]), instructions)


def get_program_name(program_bytes: bytes) -> str:
    """Return an identifier that lists the distinct operators in order, and then the reduction: `fused_mul_erf_sum`."""
    program = decode_program(program_bytes)
    names = dict.fromkeys(step.spec.name.lstrip("_") for step in program.instructions if step.opcode >= 0)
    prefix, suffix = "fused", f"_{program.reduction.name}" if program.reduction else ""
    for name in names or ["copy"] * (not suffix):
        if len(f"{prefix}_{name}_etc{suffix}") > MAX_NAME_LENGTH:
            return f"{prefix}_etc{suffix}"
        prefix += f"_{name}"
    return prefix + suffix


def get_value_type(dtype: DTypeSpec) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def get_function_name(program: Program, instruction: Instruction) -> str:
    return f"{instruction.spec.name.lstrip('_')}_{program.get_compute_dtype(instruction).name}"


def generate_operator_functions(
    program: Program, values: Iterable[int], rewrite_expression: Callable[[str], str] = str
) -> list[str]:
    """Return one function for each distinct operator and dtype among `values`. `rewrite_expression` adapts its C++."""
    functions = {}
    for instruction in (program.instructions[value] for value in values):
        if instruction.opcode >= 0:
            name, dtype = get_function_name(program, instruction), program.get_compute_dtype(instruction)
            types = [get_value_type(program.instructions[value].dtype) for value in instruction.arguments]
            parameters = ", ".join(map("{} {}".format, types, "abcd"))
            functions[name] = (
                f"CT_INLINE {get_value_type(instruction.dtype)} {name}({parameters}) {{\n"
                f"    using T [[maybe_unused]] = {get_value_type(dtype)};\n"
                f"    return {rewrite_expression(str(instruction.spec.get_expression(dtype)))};\n"
                "}"
            )
    return list(functions.values())


def generate_expression(program: Program, instruction: Instruction, arguments: list[str]) -> str:
    """Return the C++ for a cast or a pointwise instruction, given that for its `arguments`."""
    if instruction.opcode >= 0:
        return f"{get_function_name(program, instruction)}({', '.join(arguments)})"
    if program.instructions[instruction.arguments[0]].dtype is instruction.dtype:
        return arguments[0]
    return f"convert<{get_value_type(instruction.dtype)}>({arguments[0]})"


def generate_element_function(program_bytes: bytes, rewrite_expression: Callable[[str], str] = str) -> str:
    """Return the C++ that evaluates a program at one point, for a namespace in which `ct` is visible.

    It defines `void evaluate(...)`, whose parameter `operand<k>` exists for each key k of `Program.operand_dtypes`:
    a reference for an output, and a value for an input. With a reduction, `operand0` receives the value to reduce,
    before the spec's `transform`. Operators from special_math.h name the namespace `special::`.
    """
    program = decode_program(program_bytes)
    parameters = [
        f"{get_value_type(dtype)}{'&' * (operand < len(program.results))} operand{operand}"
        for operand, dtype in program.operand_dtypes.items()
    ]
    lines = generate_operator_functions(program, range(len(program.instructions)), rewrite_expression)
    lines.append(f"CT_INLINE void evaluate({', '.join(parameters)}) {{")
    for value, instruction in enumerate(program.instructions):
        if instruction.opcode == OPCODE_LOAD:
            expression = f"operand{instruction.operand}"
        else:
            expression = generate_expression(program, instruction, [f"v{index}" for index in instruction.arguments])
        lines.append(f"    const {get_value_type(instruction.dtype)} v{value} = {expression};")
    lines += [f"    operand{operand} = v{value};" for operand, value in enumerate(program.results)]
    return "\n".join([*lines, "}"])
