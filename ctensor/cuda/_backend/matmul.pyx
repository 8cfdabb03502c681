"""Matrix multiplication: cuBLAS where it applies, and the kernel in matmul.cu otherwise."""

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport check_arithmetic_dtype, itemsizes
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._runtime.tensor_iterator cimport reorder_and_coalesce_dims
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.dot_products cimport try_dot_products
from ctensor.cuda._backend.fallback_matmul cimport run_fallback_matmul
from ctensor.cuda._backend.pointwise cimport run_copy
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._libraries.cublas cimport try_gemm
from ctensor.cuda._libraries.cublaslt cimport try_gemm_with_addend


cdef void add_matrix_dims(TensorIterator* iterator, const GemmShape* shape) noexcept:
    """Extend an iterator over the batch to the elements of the result, with the strides of operand 0 only."""
    cdef Index itemsize = itemsizes[iterator.operands[0].dtype_id]
    cdef int d, k
    for d in reversed(range(iterator.ndim)):
        iterator.sizes[d + 2] = iterator.sizes[d]
        for k in range(iterator.operand_count):
            iterator.operands[k].strides[d + 2] = iterator.operands[k].strides[d]
    iterator.ndim, iterator.sizes[0], iterator.sizes[1] = iterator.ndim + 2, shape.n, shape.m
    iterator.operands[0].strides[:2] = [itemsize, shape.n * itemsize]


cdef int copy_addend_to_result(Context context, const TensorIterator* batch, const GemmShape* shape) except -1:
    cdef TensorIterator iterator = batch[0]
    iterator.operand_count, iterator.operands[1] = 2, batch.operands[3]
    add_matrix_dims(&iterator, shape)
    iterator.operands[1].strides[:2] = [shape.addend[1], shape.addend[0]]
    reorder_and_coalesce_dims(&iterator, -1)
    return run_copy(context, &iterator)


cdef int launch_matmul(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef MatmulParams* params = <MatmulParams*>parameters
    check_arithmetic_dtype(params.batch.operands[1].dtype_id)
    if try_dot_products(get_context(backend), params):
        return 0
    if params.beta != 0:
        if try_gemm_with_addend(get_context(backend), params):
            return 0
        copy_addend_to_result(get_context(backend), params.batch, params.shape)
    if try_gemm(get_context(backend), params):
        return 0
    if params.alpha != 1 or params.beta != 0:  # cuBLAS accepts every layout that the operators pass
        raise RuntimeError("the operands must be aligned to the size of their elements")
    return run_fallback_matmul(get_context(backend), params.batch, params.shape)


register_kernel("matmul.matmul", DEVICE_CUDA, launch_matmul)
