"""Translate a fused program and the layout of its operands into the steps that evaluate one tile.

A step is a call of an existing loop, a copy, or a call of a generated function, which replaces several loops. It reads
and writes slots: the tile of an operand, or a buffer. A value is computed only along the axes in which it varies, and
again only when an input that it depends on has moved to another tile.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ctensor._codegen.program import OPCODE_CAST, OPCODE_LOAD, Instruction, Program
from ctensor._spec.dtypes import DTypeSpec

# fused_tiles.pxd has the same constants, and describes them.
UNIFORM, ROW, COLUMN, FULL = range(4)
IS_CONTIGUOUS, IS_DENSE, IS_ALIASED, IS_NONTEMPORAL, IS_EXACT, IS_COLUMN_REDUCTION = 4, 8, 16, 32, 64, 128
SHORT_ROWS, MEDIUM_ROWS, LONG_ROWS = range(3)
STEP_LOOP, STEP_CAST, STEP_GENERATED, STEP_COPY, STEP_FILL, STEP_NONTEMPORAL, STEP_CONSTANT = range(7)
FIRST_TILE, EVERY_TILE = 1 << 62, 1 << 63

_BOOL_CONSTANTS = ("false", "true")


@dataclasses.dataclass(eq=False)
class Slot:
    dtype: DTypeSpec
    shape: int
    operand: int = -1  # or -1 for a buffer
    is_dense: bool = True  # whether each row follows the previous one
    offset: int = 0  # of a buffer: in bytes if it is uniform, and otherwise in bytes for each element of a tile


class Step(NamedTuple):
    kind: int
    code: int  # the opcode of a loop, the index of a segment, or the value of a constant
    shape: int
    dependencies: int
    slots: tuple[Slot, ...]  # outputs first


class Segment(NamedTuple):
    """The instructions that one generated function evaluates. Its slots are `outputs`, and then `inputs`."""

    values: tuple[int, ...]
    outputs: tuple[int, ...]
    inputs: tuple[int, ...]
    row_uniform_inputs: frozenset[int]


class Schedule(NamedTuple):
    program: Program  # with the instructions that the steps evaluate
    steps: list[Step]
    segments: list[Segment]
    uniform_bytes: int
    bytes_per_element: int


def is_bool_constant(program: Program, instruction: Instruction) -> bool:
    if instruction.opcode < 0:
        return False
    return instruction.spec.get_expression(program.get_compute_dtype(instruction)) in _BOOL_CONSTANTS


def merge_casts(program: Program, layouts: Sequence[int], has_loop: Callable[[int, DTypeSpec], bool]) -> Program:
    """Replace a float32 operator between casts from and to a 16-bit dtype by the loop that converts in registers."""
    instructions: list[Instruction] = []
    indices: list[int] = []  # the new index of each value

    def get_narrow_value(value: int, dtype: DTypeSpec) -> int | None:
        """Return a value of `dtype` that equals the float32 `value`, if there is one."""
        instruction = instructions[value]
        if instruction.opcode == OPCODE_LOAD and layouts[instruction.operand] & IS_EXACT:
            instructions.append(Instruction(OPCODE_CAST, dtype, (value,), -1))
            return len(instructions) - 1
        is_upcast = instruction.opcode == OPCODE_CAST and instruction.dtype is dtype.compute_dtype
        return instruction.arguments[0] if is_upcast and instructions[instruction.arguments[0]].dtype is dtype else None

    for instruction in program.instructions:
        instruction = instruction._replace(arguments=tuple(indices[value] for value in instruction.arguments))
        dtype = instruction.dtype
        if instruction.opcode == OPCODE_CAST and dtype.compute_dtype is not dtype:
            operator = instructions[instruction.arguments[0]]
            if operator.opcode >= 0 and operator.dtype is dtype.compute_dtype and has_loop(operator.opcode, dtype):
                narrow_values = [get_narrow_value(value, dtype) for value in operator.arguments]
                arguments = tuple(value for value in narrow_values if value is not None)
                if len(arguments) == len(operator.arguments):
                    instruction = Instruction(operator.opcode, dtype, arguments, -1)
        indices.append(len(instructions))
        instructions.append(instruction)
    return program._replace(
        instructions=tuple(instructions), results=tuple(indices[value] for value in program.results)
    )


class _Scheduler:
    def __init__(self, program: Program, row_class: int, layouts: Sequence[int]) -> None:
        self.program, self.row_class, self.layouts = program, row_class, layouts
        self.steps: list[Step] = []
        self.segments: list[Segment] = []
        self.slots: dict[int, Slot] = {}  # where each value is
        self.copies: dict[tuple[int, int], Slot] = {}  # its dense copies, by value and shape
        self.arguments = [() if is_bool_constant(program, step) else step.arguments for step in program.instructions]
        self.shapes: list[int] = []
        self.dependencies: list[int] = []
        for value, instruction in enumerate(program.instructions):
            shape, dependencies = UNIFORM, FIRST_TILE
            if instruction.opcode == OPCODE_LOAD:
                self.slots[value] = self.make_operand_slot(instruction.operand, instruction.dtype)
                shape, dependencies = self.slots[value].shape, 1 << instruction.operand
            for argument in self.arguments[value]:
                shape, dependencies = shape | self.shapes[argument], dependencies | self.dependencies[argument]
            self.shapes.append(shape)
            self.dependencies.append(EVERY_TILE if shape == FULL else dependencies)

    def make_operand_slot(self, operand: int, dtype: DTypeSpec) -> Slot:
        return Slot(dtype, self.layouts[operand] & FULL, operand, bool(self.layouts[operand] & IS_DENSE))

    def group_values(self, can_generate: Callable[[Program, Instruction], bool] | None) -> list[tuple[int, ...] | int]:
        """Order the live values that need computing. A tuple is a segment, and there are as few of them as possible."""
        live_values = set(self.program.results)
        for value in reversed(range(len(self.arguments))):
            live_values.update(self.arguments[value] if value in live_values else ())
        values = sorted(live_values - self.slots.keys())
        if can_generate is None:
            return list(values)
        ranks = dict.fromkeys(self.slots, 0)  # odd for the values of a segment, and even for those between segments
        for value in values:
            is_generated = self.shapes[value] == FULL and can_generate(self.program, self.program.instructions[value])
            rank = max((ranks[argument] for argument in self.arguments[value]), default=0)
            ranks[value] = rank + (rank % 2 != is_generated)
        groups: list[tuple[int, ...] | int] = []
        for rank in sorted(set(ranks.values())):
            members = tuple(value for value in values if ranks[value] == rank)
            groups += [members] if rank % 2 else members
        return groups

    def get_copy(self, value: int, shape: int) -> Slot:
        if (value, shape) not in self.copies:
            source = self.slots[value]
            target = self.copies[value, shape] = Slot(source.dtype, shape)
            kind = STEP_FILL if source.shape == UNIFORM else STEP_COPY
            self.steps.append(Step(kind, 0, shape, self.dependencies[value], (target, source)))
        return self.copies[value, shape]

    def get_argument_slot(self, value: int, shape: int, needs_dense_tile: bool) -> Slot:
        """Return a slot from which a loop over `shape` can read `value` contiguously."""
        slot = self.slots[value]
        if slot.shape == UNIFORM:
            return slot if shape == UNIFORM else self.get_copy(value, FULL)
        if shape == FULL and (
            slot.shape == COLUMN or (needs_dense_tile and not (slot.shape == FULL and slot.is_dense))
        ):
            return self.get_copy(value, FULL)
        if slot.operand >= 0 and not self.layouts[slot.operand] & IS_CONTIGUOUS:
            return self.get_copy(value, slot.shape)
        return slot

    def create_result_slot(self, value: int, needs_dense_tile: bool, is_last: bool) -> Slot:
        """Return an output's tile if `value` can be written straight to it, and otherwise a new buffer."""
        slot = Slot(self.program.instructions[value].dtype, self.shapes[value])
        required = IS_CONTIGUOUS | IS_DENSE * needs_dense_tile
        forbidden = IS_NONTEMPORAL | IS_ALIASED * (not is_last)
        for operand, result in enumerate(self.program.results):
            if result == value and slot.shape == FULL and self.layouts[operand] & (required | forbidden) == required:
                slot = self.make_operand_slot(operand, slot.dtype)
                break
        self.slots[value] = slot
        return slot

    def add_instruction(self, value: int, is_last: bool) -> None:
        instruction, shape = self.program.instructions[value], self.shapes[value]
        needs_dense_tile = self.row_class < LONG_ROWS
        arguments = [self.get_argument_slot(argument, shape, needs_dense_tile) for argument in self.arguments[value]]
        result = self.create_result_slot(value, needs_dense_tile, is_last)
        if instruction.opcode == OPCODE_CAST:
            kind, code = STEP_COPY if arguments[0].dtype is result.dtype else STEP_CAST, 0
        elif arguments:
            kind, code = STEP_LOOP, instruction.opcode
        else:
            expression = instruction.spec.get_expression(self.program.get_compute_dtype(instruction))
            kind, code = STEP_CONSTANT, _BOOL_CONSTANTS.index(str(expression))
        self.steps.append(Step(kind, code, shape, self.dependencies[value], (result, *arguments)))

    def add_segment(self, values: tuple[int, ...], later_uses: set[int], is_last: bool) -> None:
        needs_dense_tile = self.row_class == SHORT_ROWS
        inputs = sorted({argument for value in values for argument in self.arguments[value]} - set(values))
        outputs = [value for value in values if value in later_uses]
        uniform_shapes = (UNIFORM,) if needs_dense_tile else (UNIFORM, COLUMN)
        uniform_inputs = frozenset(value for value in inputs if self.shapes[value] in uniform_shapes)
        input_slots = [
            self.slots[value] if value in uniform_inputs else self.get_argument_slot(value, FULL, needs_dense_tile)
            for value in inputs
        ]
        output_slots = [self.create_result_slot(value, needs_dense_tile, is_last) for value in outputs]
        self.steps.append(Step(STEP_GENERATED, len(self.segments), FULL, EVERY_TILE, (*output_slots, *input_slots)))
        self.segments.append(Segment(values, tuple(outputs), tuple(inputs), uniform_inputs))

    def add_stores(self) -> None:
        for operand, value in enumerate(self.program.results):
            source, kind = self.slots[value], STEP_COPY
            if source.operand != operand:
                if self.layouts[operand] & IS_NONTEMPORAL:
                    source, kind = self.get_argument_slot(value, FULL, False), STEP_NONTEMPORAL
                elif source.shape in (ROW, COLUMN) and self.row_class < LONG_ROWS:
                    source = self.get_copy(value, FULL)
                self.steps.append(
                    Step(kind, 0, FULL, EVERY_TILE, (self.make_operand_slot(operand, source.dtype), source))
                )

    def allocate_buffers(self) -> tuple[int, int]:
        """Assign the offsets. A buffer that is written in every tile is reused after its last step."""
        last_steps = {slot: index for index, step in enumerate(self.steps) for slot in step.slots}
        free_offsets: dict[int, list[int]] = {}  # by itemsize
        is_reusable: dict[Slot, bool] = {}
        uniform_bytes = bytes_per_element = 0
        for index, step in enumerate(self.steps):
            buffers = [slot for slot in dict.fromkeys(step.slots) if slot.operand < 0]
            for slot in buffers:
                if slot in is_reusable:
                    continue
                is_reusable[slot] = step.dependencies == EVERY_TILE
                if slot.shape == UNIFORM:
                    slot.offset, uniform_bytes = uniform_bytes, uniform_bytes + 16
                elif is_reusable[slot] and free_offsets.get(slot.dtype.itemsize):
                    slot.offset = free_offsets[slot.dtype.itemsize].pop()
                else:
                    slot.offset, bytes_per_element = bytes_per_element, bytes_per_element + slot.dtype.itemsize
            for slot in buffers:
                if is_reusable[slot] and last_steps[slot] == index:
                    free_offsets.setdefault(slot.dtype.itemsize, []).append(slot.offset)
        return uniform_bytes, bytes_per_element


def create_schedule(
    program: Program,
    row_class: int,
    layouts: Sequence[int],
    can_generate: Callable[[Program, Instruction], bool] | None = None,
) -> Schedule:
    """Schedule `program`. The instructions that `can_generate` accepts are left to generated functions."""
    scheduler = _Scheduler(program, row_class, layouts)
    groups = scheduler.group_values(can_generate)
    for value in program.results:  # an input that is stored as it is must be read before an output overwrites it
        if (slot := scheduler.slots.get(value)) and slot.operand >= 0 and layouts[slot.operand] & IS_ALIASED:
            scheduler.slots[value] = scheduler.get_copy(value, FULL)
    for index, group in enumerate(groups):
        is_last = index == len(groups) - 1
        if isinstance(group, int):
            scheduler.add_instruction(group, is_last)
            continue
        later_uses = set(program.results)
        for later_group in groups[index + 1 :]:
            for value in (later_group,) if isinstance(later_group, int) else later_group:
                later_uses.update(scheduler.arguments[value])
        scheduler.add_segment(group, later_uses, is_last)
    scheduler.add_stores()
    return Schedule(program, scheduler.steps, scheduler.segments, *scheduler.allocate_buffers())
