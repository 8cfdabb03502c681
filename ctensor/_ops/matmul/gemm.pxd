from ctensor._core cimport Tensor

cdef enum:  # flags of `run_gemm`
    UNROUNDED = 1  # the product of float16 or bfloat16 operands is float32
    TRANSPOSE_RIGHT = 2  # multiply by the transpose of `b`, which is 2-D
    FULL_PRECISION = 4  # never use TF32

cdef int check_matmul_operands(Tensor a, Tensor b, int flags) except -1
cdef Tensor run_gemm(Tensor a, Tensor b, int flags, Tensor addend=*, double alpha=*, double beta=*)
