"""Storage for the table that kernel_table.pxd declares."""

cdef KernelTable kernel_table


cdef void set_pointwise_kernel(int op_id, int dtype_id, PointwiseLoop loop, int cost, bint needs_padding, int out,
                               int a, int b, int c, int d) noexcept:
    """Fill an entry. In the kernels' module, the compiler would spend seconds on inlining this for every loop."""
    cdef PointwiseKernel* entry = &kernel_table.pointwise[op_id][dtype_id]
    entry.loop, entry.cost, entry.needs_padding = loop, cost, needs_padding
    entry.dtype_ids[:] = [out, a, b, c, d]
