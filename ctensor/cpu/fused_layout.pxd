from ctensor._backend cimport OperandInfo
from ctensor._kernels.fused cimport FusedParams, FusedProgram
from ctensor._shape cimport Index
from ctensor.cpu.fused_tiles cimport LoopNest

cdef enum:
    MIN_INNER_LENGTH = 32  # a shorter row is not worth a call, or a reduction along it
    WIDE_ROW_LENGTH = 256  # a reduction across rows treats several as one, up to this length

cdef struct NestInfo:
    Index numel
    Index cost  # of one point
    bint is_transposed  # some operand is strided along dimension 0, and less so along dimension 1
    bint has_row_values  # some computed or gathered value varies along dimension 0 only
    bint is_nontemporal  # some output bypasses the cache

cdef void init_loop_nest(LoopNest* nest, NestInfo* info, const OperandInfo* operands,
                         const FusedParams* params) noexcept
cdef list pack_broadcast_inputs(LoopNest* nest, const NestInfo* info, int output_count)
cdef bytes create_plan_key(const LoopNest* nest, NestInfo* info, const FusedParams* params)
