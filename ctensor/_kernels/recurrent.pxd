from ctensor._shape cimport Index

# recurrent.forward and recurrent.backward run the time steps of one layer. Each direction has these operands, which are
# contiguous matrices of one dtype, float32 or float64. N is the row count of all steps, B that of the first, H the
# hidden size, G the gate count times H, and P the output size. An operand that does not apply is absent. The weights
# may be float16 or bfloat16 where the others are float32. On a GPU, all of them then have the same dtype.
cdef enum RecurrentOperand:
    WEIGHT_HH  # [G, P]
    BIAS_HH  # [G]
    WEIGHT_HR  # [P, H], the projection
    SEQUENCE  # [N, P], the output or its gradient, in rows that interleave the directions. A gradient may be absent
    # The states or their gradients, which are updated in place from the initial to the final values.
    HIDDEN  # [B, P]
    CELL  # [B, H]
    GATES  # [N, G], the input's linear terms. A forward pass that saves replaces them with the gates
    # A forward pass saves if it has these.
    PREVIOUS_HIDDEN  # [N, P]
    AUXILIARY  # [N, H]
    # The backward pass writes these.
    GRAD_INPUT_TERMS  # [N, G], which may be GATES
    GRAD_HIDDEN_TERMS  # [N, G], which is GRAD_INPUT_TERMS unless the cell is interpolating
    UNPROJECTED  # [N, H], the input of the projection
    GRAD_PROJECTED  # [N, P], the gradient of its result
    RECURRENT_OPERAND_COUNT

cdef struct RecurrentParams:
    int cell_id  # an index of _spec.recurrent_cells.CELLS
    int direction_count  # the second direction visits the steps in reverse
    Index gate_count, hidden_size, output_size, step_count
    # For each direction, the first row of each step and the end of the last. The row counts are positive and do not
    # increase. A launch may cover part of the sequence, and then the directions differ. Both are always set.
    const Index* row_offsets[2]
    bint is_interpolating
    bint needs_hidden_grad  # otherwise the backward pass leaves HIDDEN undefined

cdef struct RowRange:
    Index start, count

cdef inline RowRange get_step_rows(const RecurrentParams* params, int direction, Index index,
                                   bint is_backward) noexcept nogil:
    """Return the rows of the step that `direction` visits at `index`."""
    cdef Index step = params.step_count - 1 - index if direction != is_backward else index
    cdef const Index* offsets = params.row_offsets[direction] + step
    cdef RowRange rows
    rows.start, rows.count = offsets[0], offsets[1] - offsets[0]
    return rows

cdef inline Index get_batch_size(const RecurrentParams* params) noexcept nogil:
    """Return the largest row count of a step."""
    return max(get_step_rows(params, 0, 0, False).count, get_step_rows(params, 1, 0, True).count)

cdef inline Index get_operand_pitch(const RecurrentParams* params, int operand) noexcept nogil:
    """Return the number of elements from one row of an operand to the next."""
    if operand in (GATES, GRAD_INPUT_TERMS, GRAD_HIDDEN_TERMS):
        return params.gate_count * params.hidden_size
    if operand in (WEIGHT_HR, CELL, AUXILIARY, UNPROJECTED):
        return params.hidden_size
    return params.output_size * (0 if operand == BIAS_HH else params.direction_count if operand == SEQUENCE else 1)
