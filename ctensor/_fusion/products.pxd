from ctensor._backend cimport Backend, Kernel, OperandInfo
from ctensor._fusion.values cimport Value

cdef bint is_product_kernel(Kernel kernel) except -1
cdef Value create_product(Kernel kernel, Backend backend, const OperandInfo* operands, int operand_count,
                          const void* parameters, list input_values)
