"""Define the templates that compile pointwise.cu and reduce.cu for a fused program."""

import threading

from ctensor._codegen.program import decode_program, generate_element_function, get_value_type
from ctensor._spec.dtypes import DTYPES
from ctensor._spec.reductions import REDUCTION_IDS
from ctensor.cuda._jit.codegen import KernelTemplate, get_storage_type
from ctensor.cuda._jit.spec_definitions import (
    avoid_signed_overflow,
    generate_operand_definitions,
    generate_reduction_definitions,
)

_MASK_NAMES = "SCALAR_MASK", "VECTOR_MASK", "BROADCAST_MASK", "TRANSPOSED_MASK"
# A program's id differs between processes, so it stays out of the source, which is the key of the disk cache.
_GENERATOR_VALUES = " ".join(
    ["PROGRAM_ID OUTPUT_DTYPE_ID COMPUTE_DTYPE_ID", *(f"{name}_LOW {name}_HIGH" for name in _MASK_NAMES)]
)

program_ids: dict[bytes, int] = {}
_programs: list[bytes] = []  # by id
_program_lock = threading.Lock()


def register_program(program_bytes: bytes) -> int:
    """Return the id of the FusedProgram with these bytes."""
    with _program_lock:
        if program_bytes not in program_ids:
            _programs.append(program_bytes)
            program_ids[program_bytes] = len(_programs) - 1
    return program_ids[program_bytes]


def _generate_definitions(values: dict[str, int]) -> list[str]:
    program_bytes = _programs[values["PROGRAM_ID"]]
    program = decode_program(program_bytes)
    value_types = {operand: get_value_type(dtype) for operand, dtype in program.operand_dtypes.items()}
    storage_types = {operand: get_storage_type(dtype) for operand, dtype in program.operand_dtypes.items()}
    result_types = [value_types.pop(operand) for operand in range(len(program.results))]
    lines = [
        f"constexpr uint64_t {name} = {values[f'{name}_HIGH'] << 32 | values[f'{name}_LOW'] & 0xFFFFFFFF:#x};"
        for name in _MASK_NAMES
    ]
    if program.reduction:
        storage_types[0] = get_storage_type(DTYPES[values["OUTPUT_DTYPE_ID"]])
        lines.append(f"using T = {get_value_type(DTYPES[values['COMPUTE_DTYPE_ID']])};")
        lines += generate_reduction_definitions({"SPEC_ID": REDUCTION_IDS[program.reduction.name]})
    return [
        *lines,
        *(f"using Element{k} = {storage_types.get(k, 'uint8_t')};" for k in range(values["OPERAND_COUNT"])),
        *generate_operand_definitions(result_types, value_types),
        '#include "fused.cuh"',
        "namespace program {",
        generate_element_function(program_bytes, avoid_signed_overflow),
        "}",
        "template <class... Operands> CT_INLINE void evaluate(int, Operands&&... x) { program::evaluate(x...); }",
    ]


def _make_template(file_name: str, item_count_name: str) -> KernelTemplate:
    return KernelTemplate(
        file_name,
        constants=f"OPERAND_COUNT STATIC_NDIM STATIC_REDUCED_NDIM RANK {item_count_name} LOADS SPANS_OUTPUTS",
        generator_values=_GENERATOR_VALUES,
        generate_definitions=_generate_definitions,
    )


POINTWISE_TEMPLATE, REDUCE_TEMPLATE = _make_template("pointwise.cu", "ITEMS"), _make_template("reduce.cu", "WIDTH")
