"""Choose between the existing loops and generated code, for one fused program and one layout of its operands."""

from ctensor._codegen import host_compiler
from ctensor._codegen.program import decode_program
from ctensor._spec.dtypes import DTypeSpec
from ctensor.cpu import fused_source
from ctensor.cpu.backend import instruction_set
from ctensor.cpu.fused_schedule import create_schedule, merge_casts
from ctensor.cpu.fused_tiles import NativeSchedule, has_loop


def _has_float16_loop(opcode: int, dtype: DTypeSpec) -> bool:
    return dtype.name == "float16" and has_loop(opcode, dtype)


class Plan:
    """`schedule` runs generated code as soon as that is in the disk cache, and the existing loops until then."""

    def __init__(self, program_bytes: bytes, row_class: int, layouts: bytes) -> None:
        self.program_bytes, self._row_class, self._layouts = program_bytes, row_class, layouts
        # bfloat16 converts quickly in generated code, but float16 does only in the existing loops.
        program = merge_casts(decode_program(program_bytes), layouts, _has_float16_loop)
        self._compiled_schedule = create_schedule(program, row_class, layouts, fused_source.can_generate)
        has_column_sum = fused_source.has_column_sum(self._compiled_schedule, layouts)
        self._function_names = fused_source.list_function_names(self._compiled_schedule, has_column_sum)
        self.source = fused_source.generate_source(self._compiled_schedule, has_column_sum)
        self.is_final = not (has_column_sum or fused_source.is_worth_compiling(self._compiled_schedule))
        self._library = None if self.is_final else host_compiler.get_library(self.source, instruction_set())
        self.schedule: NativeSchedule | None = None

    def update(self, should_compile: bool) -> None:
        """Set `schedule` to the best one that is ready. With `should_compile`, request the generated code."""
        if self._library is not None:
            if should_compile:
                self._library.update()
            is_final = self._library.is_final
            if addresses := self._library.get_addresses(self._function_names):
                self.schedule = NativeSchedule(self._compiled_schedule, addresses)
            self.is_final = is_final
        if self.schedule is None:
            program = merge_casts(decode_program(self.program_bytes), self._layouts, has_loop)
            self.schedule = NativeSchedule(create_schedule(program, self._row_class, self._layouts), [])
