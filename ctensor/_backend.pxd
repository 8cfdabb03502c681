cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ctensor._device cimport Device
from ctensor._shape cimport MAX_DIMS, Index
from ctensor._thread_state cimport DEVICE_TYPE_COUNT, DeviceType

cdef enum:
    MAX_OPERANDS = 5  # in a TensorIterator

cdef enum Access:
    READ = 1
    WRITE = 2
    READ_WRITE = 3

cdef struct OperandInfo:
    # One operand of a kernel. Strides are in bytes, and are 0 along broadcast dimensions.
    char* data  # `launch` sets it if there is a storage; NULL for an absent operand
    PyObject* storage  # borrowed; NULL for host memory that the caller owns
    Index byte_offset  # of the first element in the storage
    int dtype_id
    Access access
    bint is_cpu  # in a CUDA iterator, a CPU operand is a single scalar
    Index strides[MAX_DIMS]

cdef struct TensorIterator:
    # A loop nest over operands, outputs first. Dimension 0 is innermost. There is at least one dimension and one
    # element, and each input is either disjoint from the outputs or overlaps them fully.
    int ndim, operand_count
    Index sizes[MAX_DIMS]
    OperandInfo operands[MAX_OPERANDS]


cdef class Block:
    cdef char* data

    cdef int prepare_access(self) except -1


cdef class RandomEngine:
    cdef uint64_t seed

    cdef int set_seed(self, uint64_t seed) except -1
    cdef bytes get_state(self)
    cdef int set_state(self, bytes state) except -1


cdef class Backend:
    cdef readonly Device device
    cdef DeviceType device_type

    cdef char* allocate(self, Index nbytes) except NULL
    cdef void release(self, char* data, Index nbytes) noexcept
    cdef Block allocate_block(self, Index nbytes)
    cdef Block allocate_pinned_block(self, Index nbytes)
    cdef Block wrap_external_block(self, object external_owner, object stream)
    cdef int transfer(self, Block target_block, char* target, Block source_block, char* source, Index nbytes,
                      bint blocking) except -1
    cdef RandomEngine create_random_engine(self)
    cdef int load_kernels(self, str family) except -1


# `ctensor/_kernels/<family>.pxd` describes each kernel's operands, and declares the struct of its parameters.
ctypedef int (*KernelFunction)(Backend backend, OperandInfo* operands, void* parameters) except -1


@cython.final
cdef class Kernel:
    cdef readonly str name
    cdef KernelFunction functions[<int>DEVICE_TYPE_COUNT]


cdef Backend cpu_backend

cdef Kernel get_kernel(str name)
cdef int register_kernel(str name, DeviceType device_type, KernelFunction function) except -1
cdef Backend get_backend(Device device)
cdef Backend get_current_cuda_backend()
cdef int copy_bytes(Backend backend, char* target, char* source, Index nbytes) except -1
