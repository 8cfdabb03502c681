"""Python wrappers for each function of ctensor.capi."""

from libc.stdint cimport int64_t

from ctensor cimport capi

CODES = [
    capi.BOOL, capi.UINT8, capi.INT8, capi.UINT16, capi.INT16, capi.UINT32, capi.INT32, capi.UINT64, capi.INT64,
    capi.FLOAT16, capi.BFLOAT16, capi.FLOAT32, capi.FLOAT64, capi.COMPLEX64, capi.COMPLEX128,
]


def describe(tensor):
    cdef capi.Info info
    capi.describe(tensor, &info)
    shape, strides = [size for size in info.shape[:info.ndim]], [stride for stride in info.strides[:info.ndim]]
    return shape, strides, info.numel, info.dtype, info.itemsize, info.gpu, info.strided, info.contiguous, info.readonly


def get_address(tensor, int dtype=capi.ANY_DTYPE, bint writable=False):
    return <size_t>capi.mutable_data(tensor, dtype) if writable else <size_t>capi.const_data(tensor, dtype)


def empty(int ndim, int64_t size, int dtype, device=None):
    cdef int64_t[2] shape = [size, size]
    return capi.empty(ndim, shape, dtype, device)


def wrap_alternate_elements(size_t data, int64_t numel, device, bint readonly, owner):
    cdef int64_t stride = 2
    return capi.from_blob(<void*>data, 1, &numel, &stride, capi.FLOAT32, device, readonly, owner)
