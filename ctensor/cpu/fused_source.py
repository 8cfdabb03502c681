"""Generate the C++ functions that replace runs of cheap loops in a fused kernel.

Generated code calls no library and has no fast paths, so it gives the same bits as those loops. Every other operator
keeps its loop, whose cost dwarfs that of passing its operands through the L1 cache.
"""

import re
from collections.abc import Iterable, Sequence

from ctensor._codegen.program import (
    OPCODE_CAST,
    Instruction,
    Program,
    generate_expression,
    generate_operator_functions,
    get_value_type,
)
from ctensor.cpu.fused_schedule import IS_COLUMN_REDUCTION, STEP_GENERATED, Schedule, Segment

# The functions that an expression with `uses_libm` may call, and still be plain arithmetic in float32.
_INLINE_FUNCTIONS = {
    "T", "abs", "erf", "exp", "gaussian", "max_propagate_nan", "min_propagate_nan", "multiply_add", "normal_cdf",
    "sigmoid", "silu_derivative", "tanh",
}  # fmt: skip
_MAX_GENERATED_COST = 7
_MAX_COLUMN_SUM_LENGTH = 8  # a longer segment hides the cost of storing its values
_MIN_SAVED_FRACTION = 1 / 16
_PARAMETERS = "long width, long height, char* const* data, const long* pitches"


def can_generate(program: Program, instruction: Instruction) -> bool:
    """Return whether the compiler vectorizes `instruction` as well as its own loop does."""
    dtypes = [instruction.dtype, program.get_compute_dtype(instruction)]
    if any(dtype.kind == "c" or dtype.name == "float16" for dtype in dtypes):  # the latter needs F16C intrinsics
        return False
    if instruction.opcode == OPCODE_CAST:
        has_wide_integer = any(dtype.name in ("uint32", "uint64", "int64") for dtype in dtypes)
        return not (has_wide_integer and any(dtype.kind == "f" for dtype in dtypes))
    spec, dtype = instruction.spec, dtypes[1]
    if spec.uses_libm:
        called_functions = set(re.findall(r"([\w>]+)\(", str(spec.get_expression(dtype))))
        return dtype.name == "float32" and called_functions <= _INLINE_FUNCTIONS
    return spec.cost <= _MAX_GENERATED_COST and not spec.checks_zero_divisor and "unravel" not in spec.name


def is_worth_compiling(schedule: Schedule) -> bool:
    """Return whether the generated functions save enough passes over buffers, relative to the program's cost."""
    saved_passes = sum(len(segment.values) - 1 + len(segment.row_uniform_inputs) for segment in schedule.segments)
    cost = sum(step.spec.cost for step in schedule.program.instructions if step.opcode >= 0)
    return saved_passes > _MIN_SAVED_FRACTION * cost


def has_column_sum(schedule: Schedule, layouts: Sequence[int]) -> bool:
    """Return whether the last segment also gets a function that sums its rows in registers, instead of storing them."""
    program, last_step = schedule.program, schedule.steps[-1]
    return (
        program.reduction is not None
        and program.reduction.is_sum
        and program.reduction.transform == "a"
        and bool(layouts[0] & IS_COLUMN_REDUCTION)
        and len(program.results) == 1
        and last_step.kind == STEP_GENERATED
        and last_step.slots[0].dtype.kind == "f"
        and len(schedule.segments[-1].values) <= _MAX_COLUMN_SUM_LENGTH
    )


def list_function_names(schedule: Schedule, with_column_sum: bool) -> list[str]:
    return [f"segment_{index}" for index in range(len(schedule.segments))] + ["column_sum"] * with_column_sum


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _generate_point(program: Program, segment: Segment, row: str, prefix: str) -> tuple[list[str], list[str]]:
    """Return the lines that start `row`, and those that define the values at its index i. Names start with `prefix`."""
    row_lines, point_lines = [], []
    for slot, value in enumerate(segment.inputs, len(segment.outputs)):
        dtype = program.instructions[value].dtype
        pointer = f"reinterpret_cast<const {dtype.name}_t*>(data[{slot}] + {row} * pitches[{slot}])"
        if value in segment.row_uniform_inputs:
            row_lines.append(f"const {get_value_type(dtype)} {prefix}{value} = *{pointer};")
        else:
            row_lines.append(f"const auto* {prefix}{value}_row = {pointer};")
            point_lines.append(f"const {get_value_type(dtype)} {prefix}{value} = {prefix}{value}_row[i];")
    for value in segment.values:
        instruction = program.instructions[value]
        arguments = [f"{prefix}{argument}" for argument in instruction.arguments]
        is_bool_cast = instruction.opcode == OPCODE_CAST and program.get_compute_dtype(instruction).kind == "b"
        if is_bool_cast and instruction.dtype.kind == "f":  # GCC vectorizes a selection, but not this conversion
            arguments = [f"select({arguments[0]}, 1, 0)"]
        expression = generate_expression(program, instruction, arguments)
        point_lines.append(f"const {get_value_type(instruction.dtype)} {prefix}{value} = {expression};")
    return row_lines, point_lines


def _generate_row_loop(row_lines: list[str], point_lines: list[str]) -> list[str]:
    return _indent([*row_lines, "CT_VECTORIZE", "for (long i = 0; i < width; i++) {", *_indent(point_lines), "}"])


def _generate_segment(program: Program, segment: Segment) -> list[str]:
    row_lines, point_lines = _generate_point(program, segment, "row", "v")
    for slot, value in enumerate(segment.outputs):
        element_type = f"{program.instructions[value].dtype.name}_t"
        row_lines.append(f"auto* out{slot} = reinterpret_cast<{element_type}*>(data[{slot}] + row * pitches[{slot}]);")
        point_lines.append(f"out{slot}[i] = v{value};")
    return ["for (long row = 0; row < height; row++) {", *_generate_row_loop(row_lines, point_lines), "}"]


def _generate_column_sum(program: Program, segment: Segment) -> list[str]:
    """Add in the order of `Reducer.reduce_outer`: the first row, then four rows at a time, then the remaining ones."""
    (result,) = segment.outputs
    row_lines: list[str] = []
    point_lines: list[str] = []
    for offset, prefix in enumerate("abcd"):
        lines = _generate_point(program, segment, f"(row + {offset})", prefix)
        row_lines, point_lines = row_lines + lines[0], point_lines + lines[1]
    four_rows = _generate_row_loop(
        row_lines, [*point_lines, f"totals[i] += (a{result} + b{result}) + (c{result} + d{result});"]
    )
    row_lines, point_lines = _generate_point(program, segment, "row", "v")
    return [
        f"auto* totals = reinterpret_cast<{get_value_type(program.instructions[result].dtype)}*>(data[0]);",
        "long row = 0;",
        "{",
        *_generate_row_loop(row_lines, [*point_lines, f"totals[i] = v{result};"]),
        "}",
        "for (row = 1; row + 4 <= height; row += 4) {",
        *four_rows,
        "}",
        "for (; row < height; row++) {",
        *_generate_row_loop(row_lines, [*point_lines, f"totals[i] += v{result};"]),
        "}",
    ]


def generate_source(schedule: Schedule, with_column_sum: bool) -> str:
    """Return the functions of `list_function_names`. The compiler puts `get_prelude()` before them."""
    program = schedule.program
    values = [value for segment in schedule.segments for value in segment.values]
    bodies = [_generate_segment(program, segment) for segment in schedule.segments]
    bodies += [_generate_column_sum(program, schedule.segments[-1])] if with_column_sum else []
    lines = ["namespace ct {", *generate_operator_functions(program, values)]
    for name, body in zip(list_function_names(schedule, with_column_sum), bodies, strict=True):
        lines += ["", f'extern "C" void {name}({_PARAMETERS}) {{', *_indent(body), "}"]
    return "\n".join([*lines, "}", ""])
