"""Deferred matrix products and convolutions, which can apply the chain that reads them as their epilogue."""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memset

from ctensor._backend cimport MAX_OPERANDS, WRITE, TensorIterator, get_kernel
from ctensor._core cimport Storage
from ctensor._dtype cimport itemsizes
from ctensor._fusion.values cimport PRODUCT, Input, LoopNest, add_input, init_value
from ctensor._kernels.convolution cimport ConvolutionParams
from ctensor._kernels.epilogue cimport Epilogue
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._runtime.launch cimport launch

cdef Kernel MATMUL = get_kernel("matmul.matmul")
cdef frozenset PRODUCT_KERNELS = frozenset([MATMUL] + [
    get_kernel(f"{family}.{name}") for family in ("convolution", "depthwise") for name in ("forward", "input_grad")
])

cdef struct ProductCall:
    # A copy of the operands and parameters of a launch. A convolution uses only the iterator's operands.
    TensorIterator iterator
    GemmShape shape
    MatmulParams matmul
    ConvolutionParams convolution


@cython.final
@cython.no_gc
cdef class Product(Value):
    cdef Kernel kernel
    cdef ProductCall call
    cdef PyObject* operand_values[<int>MAX_OPERANDS]  # borrowed from `inputs`; NULL for the result, or if absent

    def get_name(self) -> str:
        return self.kernel.name.partition(".")[0]

    cdef int run(self, Storage result, const Epilogue* epilogue) except -1:
        cdef ProductCall call = self.call  # a kernel may modify its operands and parameters
        cdef OperandInfo* operands = call.iterator.operands
        cdef int k
        for k in range(call.iterator.operand_count):
            if self.operand_values[k] != NULL:
                operands[k].storage = <PyObject*>(<Value>self.operand_values[k]).memory
            elif operands[k].storage != NULL:
                operands[k].storage = <PyObject*>result
        call.matmul.batch, call.matmul.shape = &call.iterator, &call.shape
        call.matmul.epilogue = call.convolution.epilogue = epilogue
        return launch(self.kernel, self.backend, operands, call.iterator.operand_count,
                      <void*>&call.matmul if self.kernel is MATMUL else <void*>&call.convolution)


cdef bint is_product_kernel(Kernel kernel) except -1:
    return kernel in PRODUCT_KERNELS


cdef Value create_product(Kernel kernel, Backend backend, const OperandInfo* operands, int operand_count,
                          const void* parameters, list input_values):
    """Copy a launch whose result fills its storage. `input_values` has the value of each operand that it reads."""
    cdef Product product = Product.__new__(Product)
    cdef const OperandInfo* output = NULL
    cdef LoopNest loops
    cdef Input input
    cdef int k
    product.kernel = kernel
    if kernel is MATMUL:
        product.call.matmul = (<const MatmulParams*>parameters)[0]
        product.call.iterator, product.call.shape = product.call.matmul.batch[0], product.call.matmul.shape[0]
    else:
        product.call.convolution = (<const ConvolutionParams*>parameters)[0]
    product.call.iterator.operand_count = operand_count
    memset(&input, 0, sizeof(input))
    for k in range(operand_count):
        product.call.iterator.operands[k] = operands[k]
        if input_values[k] is not None:
            input.value = product.operand_values[k] = <PyObject*>input_values[k]
            add_input(product, &input)
        elif operands[k].storage != NULL and operands[k].access == WRITE:
            output = &operands[k]
    loops.ndim, loops.sizes[0] = 1, (<Storage>output.storage).byte_count // itemsizes[output.dtype_id]
    init_value(product, PRODUCT, backend, output.dtype_id, &loops)
    return product
