from ctensor._shape cimport Index

cdef enum:
    MAX_RULE_SCALARS = 12
    FLAG_OPERAND = 12  # follows the scalars
    FIRST_TENSOR_OPERAND = 13

cdef struct UpdateParams:
    # multi_tensor.update(*scalars, flag, *rows): apply a rule of _spec.update_rules to each row, which holds the rule's
    # operands. The tensors of a row are dense with equal strides, and no written memory belongs to two operands.
    # A scalar or a step count is read from its operand, which only a GPU may have, and otherwise from this struct.
    # `flag` is one float32, which becomes 1 if the rule checks for non-finite values and finds one.
    int rule_id
    int dtype_id  # real; a complex element counts as two
    Index row_count, row_length
    const Index* numels
    const double* steps
    double scalars[MAX_RULE_SCALARS]

cdef struct NormParams:
    # multi_tensor.norm(out, *tensors): write the norm of all elements of the dense tensors, as one float32 or float64.
    int dtype_id  # real, as in UpdateParams
    Index tensor_count
    const Index* numels
    double order  # nonzero
