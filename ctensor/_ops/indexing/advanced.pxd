cimport cython

from ctensor._backend cimport Access, TensorIterator
from ctensor._core cimport Tensor
from ctensor._kernels.indexing cimport IndexFormat
from ctensor._shape cimport Geometry, Index


@cython.final
cdef class Selection:
    cdef Tensor offsets  # or, on a GPU, indices that are yet to be checked
    cdef IndexFormat format
    cdef Selection next  # None, or only the `offsets`, `format` and `next` of further indices, of the same shape
    cdef Geometry geometry  # the selection's sizes with the tensor's strides, which are 0 in the indexed dimensions
    cdef int first_index_dim  # the dimension of `geometry` that corresponds to dimension 0 of `offsets`

    cdef int add_indexed_operand(self, TensorIterator* iterator, Tensor tensor, Access access) except -1
    cdef int add_offsets_operands(self, TensorIterator* iterator, IndexFormat* formats) except -1


cdef Tensor index_tensor(Tensor input, tuple indices, bint wrap=*)
cdef int index_put_tensor(Tensor target, tuple indices, object values, bint accumulate) except -1
cdef Tensor as_index(object value)
cdef Tensor find_nonzero_indices(Tensor mask)
cdef Tensor compute_index_offsets(Tensor index, int dim, Index size, Index stride, bint wrap,
                                  const char* operator_name=*)
cdef int set_indices(Selection selection, Tensor index, IndexFormat format) except -1
cdef Selection make_selection(Tensor input, tuple indices, bint wrap, const char* operator_name)
cdef Tensor read_selection(Selection selection, Tensor input)
cdef int write_selection(Selection selection, Tensor target, Tensor source, int reduction) except -1
