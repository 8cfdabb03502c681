from ctensor._backend cimport TensorIterator
from ctensor._kernels.epilogue cimport Epilogue
from ctensor._shape cimport Index

cdef struct GemmShape:
    # An (m, k) by (k, n) matrix multiplication, with the byte strides of each operand. No size is 0.
    Index m, n, k
    Index left[2]
    Index right[2]
    Index addend[2]

cdef struct MatmulParams:
    # matmul.matmul: for each element of `batch`, store alpha * left @ right + beta * addend in a contiguous matrix.
    # The operands are the result, left, right and, unless `beta` is 0, the addend. They have one dtype, except that
    # the result of float16 or bfloat16 operands may be float32. Only real floating-point dtypes have an `alpha` other
    # than 1, or an addend.
    TensorIterator* batch
    GemmShape* shape
    double alpha, beta
    bint allows_tf32  # whether a GPU may round float32 operands to 10 bits of mantissa
    const Epilogue* epilogue  # of the result, on the CPU only; or NULL
