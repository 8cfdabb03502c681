"""Tensors from Cython: `from ctensor cimport capi`, with `ctensor.get_include()` on the C compiler's include path.

No private layout is compiled in, so an extension keeps working when ctensor is upgraded. The functions need the GIL.
"""

from libc.stdint cimport int64_t

cdef extern from "ctensor/capi.h":
    enum:
        MAX_DIMS "CTENSOR_MAX_DIMS"

    enum:
        ANY_DTYPE "CTENSOR_ANY_DTYPE"  # for const_data and mutable_data, which then check no dtype
        BOOL "CTENSOR_BOOL"
        UINT8 "CTENSOR_UINT8"
        INT8 "CTENSOR_INT8"
        UINT16 "CTENSOR_UINT16"
        INT16 "CTENSOR_INT16"
        UINT32 "CTENSOR_UINT32"
        INT32 "CTENSOR_INT32"
        UINT64 "CTENSOR_UINT64"
        INT64 "CTENSOR_INT64"
        FLOAT16 "CTENSOR_FLOAT16"
        BFLOAT16 "CTENSOR_BFLOAT16"
        FLOAT32 "CTENSOR_FLOAT32"
        FLOAT64 "CTENSOR_FLOAT64"
        COMPLEX64 "CTENSOR_COMPLEX64"
        COMPLEX128 "CTENSOR_COMPLEX128"
        FLOAT8_E4M3FN "CTENSOR_FLOAT8_E4M3FN"
        FLOAT8_E5M2 "CTENSOR_FLOAT8_E5M2"

    ctypedef struct Info "ctensor_info":
        int ndim, dtype, itemsize
        int gpu  # the device index, or -1 for the CPU
        bint strided, contiguous, readonly
        int64_t numel
        int64_t shape[MAX_DIMS]
        int64_t strides[MAX_DIMS]  # in elements, and possibly negative; all 0 unless `strided`

    # Copy a tensor's description into `info`.
    int describe "ctensor_describe"(object tensor, Info* info) except -1

    # The first element's address on the tensor's device, or NULL if there is none. It is valid until the tensor is
    # freed, resized or given other memory. Another dtype or a sparse layout raises, as does writing read-only memory.
    const void* const_data "ctensor_const_data"(object tensor, int dtype) except? NULL
    void* mutable_data "ctensor_mutable_data"(object tensor, int dtype) except? NULL

    # An uninitialized, contiguous tensor. `device` is what ctensor.empty takes.
    object empty "ctensor_empty"(int ndim, const int64_t* shape, int dtype, object device)

    # A tensor over memory that stays valid while `owner` lives. NULL strides are contiguous; a None device is the CPU.
    object from_blob "ctensor_from_blob"(const void* data, int ndim, const int64_t* shape, const int64_t* strides,
                                         int dtype, object device, bint readonly, object owner)
