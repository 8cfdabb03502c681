from ctensor._backend cimport TensorIterator
from ctensor._kernels.epilogue cimport Epilogue
from ctensor.cpu.gemm cimport GemmPlan

# Compute a batch of products on the pool. The operands of `batch` are `out`, `left`, `right` and, unless `beta` is 0,
# `addend`. `problem` describes the first product, as `plan_gemm` takes it. An `epilogue` requires that the products
# fill one dense result.
cdef int multiply_batch(const GemmPlan* problem, TensorIterator* batch, const Epilogue* epilogue) except -1
