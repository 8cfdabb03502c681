from ctensor._core cimport Tensor
from ctensor._shape cimport Geometry, Index

cdef Tensor make_view(Tensor input, const Geometry* geometry)
cdef int wrap_index(Index* index, int dim, Index size) except -1
cdef int check_has_dims(Tensor input) except -1
cdef Tensor select_no_grad(Tensor input, int dim, Index index)
cdef Tensor select_tensor(Tensor input, int dim, Index index)
cdef Tensor narrow_no_grad(Tensor input, int dim, Index start, Index length)
cdef Tensor narrow_tensor(Tensor input, int dim, Index start, Index length)
cdef Tensor reshape_tensor(Tensor input, Geometry* geometry, bint may_copy)
cdef Tensor expand_tensor(Tensor input, Geometry* geometry)
