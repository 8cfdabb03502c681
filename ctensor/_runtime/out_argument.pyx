"""Validation of `out=` arguments, and copying of results into them."""

from ctensor._core cimport get_geometry, resize_tensor
from ctensor._dtype cimport check_cast
from ctensor._runtime.differentiable_copy cimport copy_into
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable
from ctensor._runtime.tensor_iterator cimport check_same_device
from ctensor._runtime.type_promotion cimport have_same_shape
from ctensor._shape cimport Geometry, as_list, set_contiguous_strides


cdef int check_out(Tensor result, Tensor out) except -1:
    """Raise any error that `copy_to_out` would, so that an operator with several results writes all or none."""
    check_out_without_grad(needs_grad(result), out)
    check_same_device(result, out)
    check_cast(result.dtype, out.dtype)
    if have_same_shape(result, out):
        check_no_internal_overlap(out)
    elif out.storage.is_external and result.numel > max(out.storage.byte_count // out.dtype.itemsize - out.offset, 0):
        raise RuntimeError(
            f"cannot resize out= from {as_list(out.ndim, out.sizes)} to {as_list(result.ndim, result.sizes)}, "
            "because its memory is borrowed or mapped"
        )
    return check_writable(out)


cdef Tensor copy_to_out(Tensor result, Tensor out):
    """Copy `result` into `out`, resizing `out` if the shapes differ."""
    cdef Geometry geometry
    check_out(result, out)
    if not have_same_shape(result, out):
        get_geometry(result, &geometry)
        set_contiguous_strides(&geometry)
        geometry.offset = out.offset
        resize_tensor(out, out.storage, &geometry)
    copy_into(out, result)
    return out
