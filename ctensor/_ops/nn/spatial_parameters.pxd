"""Read the parameters of sliding windows, such as `kernel_size` and `stride`."""

from libc.stdint cimport INT32_MAX

from ctensor._shape cimport MAX_DIMS, Index, as_list, read_int_list

cdef inline int read_spatial_parameter(object value, str name, int ndim, Index minimum, Index* out) except -1:
    """Read one integer, or one for each of `ndim` dimensions, into `ndim` elements. `minimum` is 0 or 1."""
    cdef Index values[MAX_DIMS]
    cdef int d, count
    try:
        count = read_int_list(value, values)
    except TypeError:
        raise TypeError(f"{name} must be an int or a tuple of ints, but got {value!r}") from None
    if count != 1 and count != ndim:
        raise RuntimeError(f"{name} must be one int or {ndim} ints, but got {as_list(count, values)}")
    for d in range(ndim):
        out[d] = values[d if count > 1 else 0]
        if not minimum <= out[d] <= INT32_MAX:
            raise RuntimeError(
                f"{name} must be {'positive' if minimum else 'non-negative'} and less than 2**31, "
                f"but got {as_list(count, values)}"
            )
    return 0
